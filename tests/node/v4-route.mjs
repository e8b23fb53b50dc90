// A chat route on AI SDK 4. The user's last text names the tool that the model calls. Otherwise
// the model answers with the prompt that it was given, so a test can see what reached it.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { jsonSchema, pipeDataStreamToResponse, streamText } from 'ai4';
import { listen } from './common.mjs';

const parameters = jsonSchema({ type: 'object' });
const tools = { locate: { parameters }, weather: { parameters, execute: async () => 'rain' } };
const usage = { promptTokens: 3, completionTokens: 2 };

function parts(prompt) {
  const last = prompt.at(-1);
  const toolName = last.role === 'user' && last.content[0].text;
  if (!(toolName in tools)) {
    const textDelta = JSON.stringify(prompt);
    return [{ type: 'text-delta', textDelta }, { type: 'finish', finishReason: 'stop', usage }];
  }
  const call = { toolCallType: 'function', toolCallId: `call-${prompt.length}`, toolName };
  return [
    { type: 'reasoning', textDelta: 'Think.' },
    { type: 'reasoning-signature', signature: 'signed' },
    { type: 'redacted-reasoning', data: 'hidden' },
    { type: 'tool-call-delta', ...call, argsTextDelta: '{"n":1}' },
    { type: 'tool-call', ...call, args: '{"n":1}' },
    { type: 'finish', finishReason: 'tool-calls', usage },
  ];
}

const model = {
  specificationVersion: 'v1',
  doStream: async ({ prompt }) => ({ stream: ReadableStream.from(parts(prompt)), rawCall: {} }),
};

listen(
  createServer(async (request, response) => {
    const { messages } = await json(request);
    pipeDataStreamToResponse(response, {
      onError: String,
      execute(stream) {
        stream.writeData({ status: 'running' });
        stream.writeMessageAnnotation({ posted: messages.length });
        const options = { model, messages, tools, maxSteps: 5, toolCallStreaming: true };
        streamText(options).mergeIntoDataStream(stream, { sendReasoning: true });
      },
    });
  }),
);
