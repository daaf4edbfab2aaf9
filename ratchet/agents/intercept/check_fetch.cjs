// Before version 24, Node's fetch ignores the proxy variables. So it first asks the proxy in bypass.py.
const net = require("node:net");
const proxy = new URL(process.env.http_proxy);
const send = globalThis.fetch;

function isAllowed(method, url) {
  return new Promise((resolve, reject) => {
    const socket = net.connect(proxy.port, proxy.hostname);
    socket.write(`MAY-${method} ${url.origin}${url.pathname} HTTP/1.1\r\n\r\n`);
    socket.on("data", (reply) => resolve(reply.includes(" 200 "))).on("error", reject);
  });
}

if (send) {
  globalThis.fetch = async (input, init) => {
    const url = new URL(input.url ?? input);
    const method = (init?.method ?? input.method ?? "GET").toUpperCase();
    if (url.protocol.startsWith("http") && !(await isAllowed(method, url))) {
      throw new TypeError(`Ratchet refused the request to ${url.origin}`);
    }
    return send(input, init);
  };
}
