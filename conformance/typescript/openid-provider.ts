// A marketplace's OpenID provider, for the sign-in tests. Any name and password sign in.
// It prints its issuer, reads its one client's metadata as a line of JSON, and prints "ready".

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";

import Provider, { type ClientMetadata } from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
console.log(issuer);

const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
const [client] = (await once(input, "line")) as [string];
// The provider's notices would mix with the lines that the tests read.
console.info = console.error;
const handle = new Provider(issuer, {
  clients: [JSON.parse(client) as ClientMetadata],
  claims: { openid: ["sub"], profile: ["name"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, name: `Name of ${sub}` }) }),
}).callback();
server.on("request", (request, response) => void handle(request, response));
console.log("ready");
