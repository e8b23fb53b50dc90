// streamText over a mock model. The user's last message names the tool that the model calls.
import { z } from 'zod';

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
const finish = unified => ({ type: 'finish', finishReason: { unified, raw: unified }, usage });
const inputs = {
  pay: '{"to":"bob","amount":1.0,"wide":12345678901234567890,"tiny":1e-7,"note":"é\\ud83d"}',
  locate: '{}',
  weather: '{"city":"Oslo"}',
};

function parts(prompt) {
  const last = prompt.at(-1);
  const toolName = last.role === 'user' && last.content.at(-1).text;
  if (toolName in inputs) {
    const id = `call-${prompt.length}`;
    const input = inputs[toolName];
    return [
      { type: 'reasoning-start', id: 'r' },
      { type: 'reasoning-end', id: 'r', providerMetadata: { mock: { signature: 'signed' } } },
      { type: 'tool-input-start', id, toolName },
      ...input.match(/.{1,7}/g).map(delta => ({ type: 'tool-input-delta', id, delta })),
      { type: 'tool-input-end', id },
      { type: 'tool-call', toolCallId: id, toolName, input },
      finish('tool-calls'),
    ];
  }
  // The answer tells what the model was shown, so a test can see what reached it.
  const results = prompt.filter(m => m.role === 'tool').flatMap(m => m.content);
  const seen = results.filter(r => r.output).map(r => r.output.value ?? r.output.type);
  return [
    { type: 'text-start', id: 't' },
    { type: 'text-delta', id: 't', delta: 'Saw ' },
    { type: 'text-delta', id: 't', delta: JSON.stringify(seen) },
    { type: 'text-end', id: 't' },
    finish('stop'),
  ];
}

export async function agent(name) {
  const ai = await import(name);
  const mocks = await import(`${name}/test`);
  const Model = mocks.MockLanguageModelV4 ?? mocks.MockLanguageModelV3;
  const tools = {
    pay: ai.tool({ inputSchema: z.looseObject({}), needsApproval: true, execute: () => 'paid' }),
    locate: ai.tool({ inputSchema: z.object({}) }),
    weather: ai.tool({ inputSchema: z.object({ city: z.string() }), execute: () => null }),
  };
  return async given => {
    const messages = await ai.validateUIMessages({ messages: given, tools });
    const doStream = async ({ prompt }) => ({ stream: ReadableStream.from(parts(prompt)) });
    const result = ai.streamText({
      model: new Model({ doStream }),
      messages: await ai.convertToModelMessages(messages),
      tools,
      stopWhen: ai.stepCountIs(5),
      experimental_toolApprovalSecret: 'a secret that only the server knows',
      onError: () => {},
    });
    const options = {
      originalMessages: messages,
      generateMessageId: () => `reply-${messages.length}`,
      onError: String,
    };
    return { result, options };
  };
}
