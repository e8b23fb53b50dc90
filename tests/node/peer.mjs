// The benchmark's peer: what useChat runs, over an in-memory fetch with one event per read.
import { Chat } from '@ai-sdk/react';
import { DefaultChatTransport } from 'ai';
import { readInput, streamHeaders } from './common.mjs';

const { events, history, reads, warmUps, runs } = await readInput();
const encoded = events.map(event => new TextEncoder().encode(event));

async function fetch() {
  let next = 0;
  const pull = stream => (next < encoded.length ? stream.enqueue(encoded[next++]) : stream.close());
  return new Response(new ReadableStream({ pull }), { headers: streamHeaders });
}

async function turn() {
  const chat = new Chat({ messages: history, transport: new DefaultChatTransport({ fetch }) });
  let seen;
  chat['~registerMessagesCallback'](() => {
    if (reads) {
      const part = chat.messages.at(-1).parts.at(-1);
      seen = part?.text ?? part?.input ?? part?.data;
    }
  });
  const [before, began] = [process.cpuUsage(), performance.now()];
  await chat.sendMessage({ text: 'Go' });
  const { user, system } = process.cpuUsage(before);
  // V8 compiles and collects on other threads, so its CPU time can exceed the time on the clock.
  const micros = Math.min(user + system, (performance.now() - began) * 1000) / events.length;
  if (chat.error) throw chat.error;
  return { micros, parts: chat.messages.at(-1).parts };
}

const results = [];
for (let run = 0; run < warmUps + runs; run++) results.push(await turn());
const micros = results.slice(warmUps).map(result => result.micros);
console.log(JSON.stringify({ micros, parts: results.at(-1).parts, version: process.version }));
