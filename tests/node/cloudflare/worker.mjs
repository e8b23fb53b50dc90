// A Cloudflare agent over a mock model. The words of the user's last message name the tools to call.
import { AIChatAgent } from '@cloudflare/ai-chat';
import { routeAgentRequest } from 'agents';
import { convertToModelMessages, stepCountIs, streamText, tool } from 'ai';
import { MockLanguageModelV4 } from 'ai/test';
import { z } from 'zod';

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
const finish = unified => ({ type: 'finish', finishReason: { unified, raw: unified }, usage });
const say = delta => ({ type: 'text-delta', id: 't', delta });
const inputSchema = z.object({});
const tools = {
  pay: tool({ inputSchema, needsApproval: true, execute: () => 'paid' }),
  locate: tool({ inputSchema }),
};

export class Chat extends AIChatAgent {
  released = Promise.withResolvers();

  // A request to `release` lets a reply go on that was asked to `wait`.
  onRequest() {
    this.released.resolve();
    return new Response();
  }

  async *parts(prompt, body) {
    const last = prompt.at(-1);
    const words = last.role === 'user' ? last.content.at(-1).text.split(' ') : [];
    const calls = words.filter(word => word in tools);
    for (const [index, toolName] of calls.entries()) {
      yield { type: 'tool-call', toolCallId: `call-${prompt.length}-${index}`, toolName, input: '{}' };
    }
    if (calls.length) return yield finish('tool-calls');

    // The reply tells what the model was shown, so a test can see what reached it.
    const results = prompt.filter(m => m.role === 'tool').flatMap(m => m.content);
    const seen = results.filter(r => r.output).map(r => r.output.value ?? r.output.reason ?? r.output.type);
    yield* [{ type: 'text-start', id: 't' }, say('Saw ')];
    if (body?.wait) await this.released.promise;
    if (words.includes('fail')) return yield { type: 'error', error: 'out of credit' };
    yield* [say(JSON.stringify(seen)), { type: 'text-end', id: 't' }, finish('stop')];
  }

  async onChatMessage(_, { abortSignal, body, continuation }) {
    if (body?.plain) return new Response('Just text');
    if (body?.crash && continuation) throw new Error('no model');
    const doStream = async ({ prompt }) => ({ stream: ReadableStream.from(this.parts(prompt, body)) });
    abortSignal?.addEventListener('abort', () => this.released.resolve());
    return streamText({
      model: new MockLanguageModelV4({ doStream }),
      messages: await convertToModelMessages(this.messages),
      tools,
      stopWhen: stepCountIs(5),
      abortSignal,
      onError: () => {},
    }).toUIMessageStreamResponse({ onError: String });
  }
}

export default { fetch: (request, env) => routeAgentRequest(request, env) };
