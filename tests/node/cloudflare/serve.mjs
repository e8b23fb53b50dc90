// Bundles worker.mjs and runs it under workerd, which has no telemetry and no update check.
import { spawn } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';

const workerd = createRequire(import.meta.url)('workerd');
const folder = mkdtempSync(join(tmpdir(), 'workerd-'));
process.on('exit', () => rmSync(folder, { recursive: true }));

// `agents` imports the email module, which workerd alone lacks and a chat never uses.
writeFileSync(join(folder, 'email.js'), 'export class EmailMessage {}');
buildSync({
  entryPoints: [fileURLToPath(new URL('worker.mjs', import.meta.url))],
  outfile: join(folder, 'worker.js'),
  bundle: true,
  format: 'esm',
  conditions: ['workerd', 'worker', 'browser'],
  alias: { 'cloudflare:email': join(folder, 'email.js') },
  external: ['cloudflare:*', 'node:*', 'path'],
});

// The worker's `fetch` goes to a network that allows no address.
writeFileSync(
  join(folder, 'config.capnp'),
  `using Workerd = import "/workerd/workerd.capnp";
  const config :Workerd.Config = (
    sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
    services = [
      (name = "internet", network = (allow = [])),
      (name = "store", disk = (path = ".", writable = true)),
      (name = "main", worker = (
        modules = [(name = "worker.js", esModule = embed "worker.js")],
        compatibilityDate = "2026-12-01",
        durableObjectNamespaces = [(className = "Chat", uniqueKey = "chat", enableSql = true)],
        durableObjectStorage = (localDisk = "store"),
        bindings = [(name = "Chat", durableObjectNamespace = "Chat")],
      )),
    ],
  );`,
);

const options = { cwd: folder, stdio: ['ignore', 2, 2, 'pipe'] };
const server = spawn(workerd.default, ['serve', 'config.capnp', '--control-fd=3'], options);
createInterface(server.stdio[3]).once('line', line => console.log(JSON.parse(line).port));
server.on('exit', () => process.exit());
process.stdin.on('end', () => server.kill('SIGKILL')).resume();
