// Before version 24, Node's fetch ignores the proxy variables. So it first asks the proxy in bypass.py.
const net = require("node:net");
const proxy = new URL(process.env.http_proxy);
const send = globalThis.fetch;

function isAllowed(method, url, body) {
  return new Promise((resolve, reject) => {
    const socket = net.connect(proxy.port, proxy.hostname);
    socket.write(`MAY-${method} ${url.origin}${url.pathname} HTTP/1.1\r\n`);
    socket.write(`Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
    socket.on("data", (reply) => resolve(reply.includes(" 200 "))).on("error", reject);
  });
}

if (send) {
  globalThis.fetch = async (input, init) => {
    const url = new URL(input.url ?? input);
    const method = (init?.method ?? input.method ?? "GET").toUpperCase();
    const body = method === "POST" && typeof init?.body === "string" ? init.body : "";
    if (url.protocol.startsWith("http") && !(await isAllowed(method, url, body))) {
      throw new TypeError(`Ratchet refused the request to ${url.origin}`);
    }
    return send(input, init);
  };
}
