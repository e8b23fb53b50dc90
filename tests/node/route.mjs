// A chat route on the package named in the arguments. It answers 400 to an invalid transcript.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { agent } from './agent.mjs';
import { listen } from './common.mjs';

const answer = await agent(process.argv[2]);

listen(
  createServer(async (request, response) => {
    try {
      const { result, options } = await answer((await json(request)).messages);
      if (request.url === '/text') result.pipeTextStreamToResponse(response);
      else result.pipeUIMessageStreamToResponse(response, options);
    } catch (error) {
      response.writeHead(400).end(String(error));
    }
  }),
);
