// The real binary in a throw-away home, with a scripted model. RELUME_BINARY names another build.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const ROOT = path.resolve(import.meta.dirname, "../..");
export const BINARY = path.resolve(process.env.RELUME_BINARY ?? `${ROOT}/target/debug/relume`);
const PYTHON = execFileSync("python3", ["-c", "import sys; print(sys.executable)"], { encoding: "utf8" }).trim();
/** A picture of one pixel, in base64. */
export const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
// Only so that a broken test ends.
export const PATIENCE_MS = Number(process.env.RELUME_TEST_PATIENCE_MS ?? 60_000);

/** For a change that sends a test no event. Returns the first truthy value. */
export async function until(look, describe = () => `${look}`) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const found = await look();
    if (found) return found;
    assert.ok(Date.now() < deadline, `waited in vain for ${await describe()}`);
    await sleep(5);
  }
}

export class World {
  /** `test` is anything with `after`, which then ends the world. */
  static async open(test, config = {}) {
    const world = new World();
    world.root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "relume-test-")));
    [world.home, world.workspace] = [`${world.root}/home`, `${world.root}/workspace`];
    for (const folder of [world.home, world.workspace]) fs.mkdirSync(folder);
    world.model = await Model.serve();
    world.env = {
      PATH: `${path.dirname(PYTHON)}:/usr/bin:/bin`,
      HOME: world.root,
      TMPDIR: world.root,
      RELUME_HOME: world.home,
      LANG: "C.UTF-8",
    };
    const mock = { protocol: "chat_completions", baseUrl: world.model.url };
    world.configure({ model: "mock/model-1", providers: { mock }, python: PYTHON, approval: "ask", ...config });
    test.after(() => world.close());
    return world;
  }

  config = {};
  /** Run before the daemon is stopped, the last first. */
  cleanups = [];
  inputs = 0;

  configure(change) {
    Object.assign(this.config, change);
    fs.writeFileSync(`${this.home}/config.json`, JSON.stringify(this.config, null, 2));
  }

  /** Each reply then costs 7 cents. */
  setPrice() {
    const models = { "model-1": { price: { input: 0, output: 10_000 } } };
    this.configure({ providers: { mock: { ...this.config.providers.mock, models } } });
  }

  /** The stdout of a command that must succeed. */
  cli(...words) {
    return new Promise((resolve, reject) => {
      const options = { env: this.env, cwd: this.workspace, maxBuffer: 1 << 28 };
      execFile(BINARY, words, options, (error, stdout) => (error ? reject(error) : resolve(stdout))).stdin.end();
    });
  }

  get daemon() {
    return JSON.parse(fs.readFileSync(`${this.home}/daemon.json`, "utf8"));
  }

  async start() {
    await this.cli("daemon", "start");
  }

  async kill() {
    const { pid } = this.daemon;
    process.kill(pid, "SIGKILL");
    await until(() => !isAlive(pid));
  }

  async api(method, route, body) {
    const { url, token } = this.daemon;
    const headers = { authorization: `Bearer ${token}`, "if-match": "*" };
    const response = await fetch(url + route, { method, headers, body: body && JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${route}: ${text}`);
    return text && JSON.parse(text);
  }

  create(session) {
    return this.api("PUT", `/sessions/${session}`, { workspace: this.workspace });
  }

  /** With `wait`, it returns once the turn has ended or needs the user. */
  async submit(session, input, wait = 0) {
    return (await this.api("PUT", `/sessions/${session}/inputs/input-${this.inputs++}?wait=${wait}`, input)).turn;
  }

  say(session, text) {
    return this.submit(session, { kind: "message", text });
  }

  cell(session, code) {
    return this.submit(session, { kind: "cell", code }, 60);
  }

  async history(session) {
    return (await this.api("GET", `/sessions/${session}/history`)).items;
  }

  async projectRules() {
    return (await this.api("GET", `/rules?workspace=${this.workspace}`)).allow;
  }

  write(name, content) {
    fs.mkdirSync(path.dirname(`${this.workspace}/${name}`), { recursive: true });
    fs.writeFileSync(`${this.workspace}/${name}`, content);
  }

  /** Has every host's name lead to a helper on this machine, over a link that can be cut. */
  addHost() {
    const [cut, pid] = [`${this.root}/cut`, `${this.root}/link.pid`];
    const script = `test -e ${cut} && exit 255; echo $$ >${pid}; RELUME_HOME=${this.root}/far exec bash -s`;
    this.configure({ sshCommand: ["sh", "-c", script] });
    this.cleanups.push(() => fs.rmSync(cut, { force: true }));
    return {
      cut: () => {
        fs.writeFileSync(cut, "");
        process.kill(Number(fs.readFileSync(pid, "utf8")), "SIGKILL");
      },
      restore: () => fs.rmSync(cut),
    };
  }

  /** Makes a repository of the workspace, with one commit. */
  commitAll() {
    const script =
      "git init -q && git add . && git -c user.name=a -c user.email=a@localhost commit -q --allow-empty -m first";
    execFileSync("sh", ["-c", script], { cwd: this.workspace, env: this.env });
  }

  read(name) {
    return fs.readFileSync(`${this.workspace}/${name}`, "utf8");
  }

  /** A place at which a command or a cell says that it is there, and waits to be let through. */
  async gate() {
    const server = net.createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const [{ port }, arrival] = [server.address(), once(server, "connection")];
    const open = async () => (await arrival)[0].end();
    this.cleanups.push(() => {
      server.close();
      open();
    });
    return {
      command: `cat </dev/tcp/127.0.0.1/${port}`,
      python: `_ = __import__('socket').create_connection(('127.0.0.1', ${port})).recv(1)`,
      reached: () => arrival,
      open,
    };
  }

  async close() {
    try {
      for (const cleanup of this.cleanups.reverse()) await cleanup();
    } finally {
      await this.cli("daemon", "stop", "--all").finally(() => this.model.close());
    }
    await until(
      () => this.processes().length === 0,
      () => `the end of the processes ${this.processes()}`,
    );
    fs.rmSync(this.root, { recursive: true });
  }

  /** All that descend from this world's commands inherit its HOME. */
  processes() {
    const isOwn = (pid) => readOr(`/proc/${pid}/environ`).split("\0").includes(`HOME=${this.root}`);
    return fs.readdirSync("/proc").filter((name) => /^\d+$/.test(name) && isOwn(name));
  }
}

/** A Chat Completions server whose every answer the test gives, when it chooses. */
class Model {
  static async serve() {
    const model = new Model();
    model.server = http.createServer((request, response) => model.take(request, response)).listen(0, "127.0.0.1");
    await once(model.server, "listening");
    model.url = `http://127.0.0.1:${model.server.address().port}/v1`;
    return model;
  }

  names = ["model-1", "model-2"];
  requests = [];

  async take(request, response) {
    if (request.url.endsWith("/models"))
      return response.end(JSON.stringify({ data: this.names.map((id) => ({ id })) }));
    if (request.method === "GET") return response.writeHead(404).end();
    const chunks = await request.toArray().catch(() => null);
    if (chunks) this.requests.push(new Request(request.headers, Buffer.concat(chunks).toString(), response));
  }

  /** The next request whose sender is still there. */
  next() {
    return until(
      () => {
        this.requests = this.requests.filter((request) => !request.response.destroyed);
        return this.requests.shift();
      },
      () => "a request to the model",
    );
  }

  close() {
    this.server.close();
    this.server.closeAllConnections();
  }
}

let calls = 0;

class Request {
  constructor(headers, text, response) {
    Object.assign(this, { headers, text, response, body: JSON.parse(text) });
    response.setHeader("content-type", "text/event-stream");
  }

  get lastResult() {
    return this.body.messages.findLast((message) => message.role === "tool").content;
  }

  /** More of the reply, which stays open. */
  stream(content) {
    return this.send({ choices: [{ index: 0, delta: { content } }] });
  }

  think(reasoning_content) {
    return this.send({ choices: [{ index: 0, delta: { reasoning_content } }] });
  }

  answer(text = "") {
    this.stream(text).finish("stop");
  }

  call(name, input) {
    this.callAll([[name, input]]);
  }

  callAll(wanted) {
    const tool_calls = wanted.map(([name, input], index) => ({
      index,
      id: `call_${calls++}`,
      type: "function",
      function: { name, arguments: JSON.stringify(input) },
    }));
    this.send({ choices: [{ index: 0, delta: { tool_calls } }] }).finish("tool_calls");
  }

  refuse(status, message) {
    this.response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify({ error: { message } }));
  }

  finish(finish_reason) {
    const usage = { prompt_tokens: Math.ceil(this.text.length / 4), completion_tokens: 7 };
    this.send({ choices: [{ index: 0, delta: {}, finish_reason }], usage });
    this.response.end("data: [DONE]\n\n");
  }

  send(event) {
    this.response.write(`data: ${JSON.stringify(event)}\n\n`);
    return this;
  }
}

function readOr(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

/** A zombie is not, unless it has threads that are still on their way out. */
function isAlive(pid) {
  const status = readOr(`/proc/${pid}/status`);
  return status !== "" && !(status.includes("State:\tZ") && status.includes("Threads:\t1\n"));
}
