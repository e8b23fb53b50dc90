// The socket benchmark's peer: many of useChat's clients at once, over Node's own fetch.
import { Chat } from '@ai-sdk/react';
import { DefaultChatTransport } from 'ai';
import { readInput } from './common.mjs';

const { url, rounds } = await readInput();

async function converse(id, transport, tokens) {
  const chat = new Chat({ id, transport });
  let seen;
  chat['~registerMessagesCallback'](() => (seen = chat.messages.at(-1).parts.at(-1)?.text));
  await chat.sendMessage({ text: 'Go' });
  const expected = Array.from({ length: tokens }, (_, n) => `${id}.${n} `).join('');
  if (seen !== expected) throw chat.error ?? new Error(`chat ${id} ended with the wrong text`);
}

const seconds = [];
for (const { chats, ...body } of rounds) {
  const transport = new DefaultChatTransport({ api: url, body });
  const before = process.cpuUsage();
  await Promise.all(Array.from({ length: chats }, (_, n) => converse(`${n}`, transport, body.tokens)));
  const { user, system } = process.cpuUsage(before);
  seconds.push((user + system) / 1e6);
}
console.log(JSON.stringify(seconds));
