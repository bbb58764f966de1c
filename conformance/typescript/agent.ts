// An RCTP agent made of ordinary libraries. Copy it, keep its key, and publish its profile over HTTPS.

import { createHash, KeyObject, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";

import { createSigner, httpbis } from "http-message-signatures";
import { calculateJwkThumbprint, exportJWK, FlattenedSign, type JWK, SignJWT } from "jose";
import * as oauth from "oauth4webapi";

const UCP_VERSION = "2026-08-25";
const RCTP_VERSION = "2026-11-01";
/** Releases before this one require Request-Signature on each checkout request. */
const FIRST_RFC_9421_VERSION = "2026-04-08";

/** What an agent needs from the marketplace's profile. */
interface Marketplace {
  ucpVersion: string;
  checkoutUrl: string;
}

export class Agent {
  readonly gateway: string;
  readonly marketplace: Marketplace;
  readonly profileUrl: string;
  readonly redirectUri: string;
  private readonly key: CryptoKey;
  private readonly kid: string;
  private readonly server: Server;
  private accessToken?: () => Promise<string>;

  private constructor(gateway: string, marketplace: Marketplace, key: CryptoKey, kid: string, server: Server) {
    this.gateway = gateway;
    this.marketplace = marketplace;
    this.key = key;
    this.kid = kid;
    this.server = server;
    const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    this.profileUrl = `${origin}/profile.json`;
    this.redirectUri = `${origin}/callback`;
  }

  /** Makes a key, and serves the profile on loopback, which only a gateway on loopback will fetch. */
  static async start(gateway: string, name: string): Promise<Agent> {
    const marketplace = await discoverMarketplace(gateway);
    const pair = await crypto.subtle.generateKey({ name: "ECDSA", namedCurve: "P-256" }, true, ["sign"]);
    const jwk = await exportJWK(pair.publicKey);
    const kid = await calculateJwkThumbprint(jwk);
    const server = createServer((request, response) => {
      if (request.url !== "/profile.json") return response.end("Go back to your agent.");
      response.setHeader("Content-Type", "application/json");
      response.end(JSON.stringify(profile(marketplace.ucpVersion, name, { ...jwk, kid }, agent.redirectUri)));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    const agent = new Agent(gateway, marketplace, pair.privateKey, kid, server);
    return agent;
  }

  /** Gets a seller's grant. `askSeller` shows them a URL, and returns the one they were sent back to. */
  async connect(askSeller: (url: string) => Promise<string>): Promise<void> {
    const api = new URL("/rctp/v1", this.gateway);
    const options = { [oauth.allowInsecureRequests]: api.hostname === "localhost" };
    const resource = await oauth.processResourceDiscoveryResponse(
      api,
      await oauth.resourceDiscoveryRequest(api, options),
    );
    const issuer = new URL(resource.authorization_servers?.[0] ?? "");
    const as = await oauth.processDiscoveryResponse(
      issuer,
      await oauth.discoveryRequest(issuer, { ...options, algorithm: "oauth2" }),
    );

    const client = { client_id: this.profileUrl };
    const auth = oauth.PrivateKeyJwt({ key: this.key, kid: this.kid });
    const [verifier, state] = [oauth.generateRandomCodeVerifier(), oauth.generateRandomState()];
    const query = new URLSearchParams({
      ...client,
      response_type: "code",
      redirect_uri: this.redirectUri,
      scope: resource.scopes_supported?.join(" ") ?? "",
      state,
      code_challenge: await oauth.calculatePKCECodeChallenge(verifier),
      code_challenge_method: "S256",
    });
    const redirect = await askSeller(`${as.authorization_endpoint}?${query.toString()}`);
    const code = oauth.validateAuthResponse(as, client, new URL(redirect), state);
    let tokens = await oauth.processAuthorizationCodeResponse(
      as,
      client,
      await oauth.authorizationCodeGrantRequest(as, client, auth, code, this.redirectUri, verifier, options),
    );

    // Refresh tokens do not rotate, so the first one lasts as long as the grant.
    const refreshToken = tokens.refresh_token ?? "";
    let issuedAt = Date.now();
    this.accessToken = async () => {
      if (Date.now() > issuedAt + ((tokens.expires_in ?? 0) - 60) * 1000) {
        const answer = await oauth.refreshTokenGrantRequest(as, client, auth, refreshToken, options);
        tokens = await oauth.processRefreshTokenResponse(as, client, answer);
        issuedAt = Date.now();
      }
      return tokens.access_token;
    };
  }

  /** A signed GET, or with a body a POST. To retry a POST, pass the same `idempotency-key` both times. */
  async call(path: string, json?: object, extra: Record<string, string> = {}): Promise<Response> {
    const url = new URL(path, this.gateway);
    const body = json && JSON.stringify(json);
    const headers = new Headers({ "ucp-agent": `profile="${this.profileUrl}"`, "request-id": randomUUID() });
    if (body) {
      headers.set("idempotency-key", randomUUID());
      headers.set("content-type", "application/json");
      headers.set("content-digest", `sha-256=:${createHash("sha256").update(body).digest("base64")}:`);
    }
    if (this.marketplace.ucpVersion < FIRST_RFC_9421_VERSION) {
      const jws = await new FlattenedSign(new TextEncoder().encode(body))
        .setProtectedHeader({ alg: "ES256", kid: this.kid, b64: false, crit: ["b64"] })
        .sign(this.key);
      headers.set("request-signature", `${jws.protected}..${jws.signature}`);
    }
    if (this.accessToken) headers.set("authorization", `Bearer ${await this.accessToken()}`);
    for (const [name, value] of Object.entries(extra)) headers.set(name, value);

    const signed = await httpbis.signMessage(
      {
        key: createSigner(KeyObject.from(this.key), "ecdsa-p256-sha256", this.kid),
        fields: ["@method", "@authority", "@path", ...(url.search ? ["@query"] : []), ...headers.keys()],
      },
      { method: body ? "POST" : "GET", url, headers: Object.fromEntries(headers) },
    );
    return fetch(url, { method: signed.method, headers: signed.headers, body });
  }

  /** Signs what this agent observed, such as `accepted`, into the deal's record. */
  async report(dealId: string, type: string, members: object = {}): Promise<Response> {
    // An event may have no other members, so it gets no `iat` or `exp`.
    const event = await new SignJWT({
      deal_id: dealId,
      type,
      occurred_at: new Date().toISOString(),
      ...members,
    })
      .setProtectedHeader({ alg: "ES256", typ: "rctp-event+jwt", kid: this.kid })
      .setIssuer(this.profileUrl)
      .setAudience(this.gateway)
      .setJti(randomUUID())
      .sign(this.key);
    return this.call(`/rctp/v1/deals/${dealId}/events`, { event });
  }

  [Symbol.dispose](): void {
    this.server.close();
    this.server.closeAllConnections();
  }
}

/** Reads the shop's UCP release and its REST endpoint, from a profile of any release. */
async function discoverMarketplace(gateway: string): Promise<Marketplace> {
  type Service = { transport: string; endpoint: string }[] | { rest?: { endpoint: string } };
  const response = await fetch(new URL("/.well-known/ucp", gateway));
  if (!response.ok) throw new Error(`${response.url}: ${response.status} ${await response.text()}`);
  const { ucp } = (await response.json()) as { ucp: { version: string; services: Record<string, Service> } };
  const service = ucp.services["dev.ucp.shopping"];
  const rest = Array.isArray(service) ? service.find((entry) => entry.transport === "rest") : service?.rest;
  if (!rest) throw new Error("dev.ucp.shopping has no REST endpoint: use the checkout tools at /rctp/mcp");
  return { ucpVersion: ucp.version, checkoutUrl: `${rest.endpoint.replace(/\/$/, "")}/checkout-sessions` };
}

/** The UCP profile, from which the gateway learns an agent's key and who answers for it. */
function profile(version: string, name: string, key: JWK, redirectUri: string): object {
  const rctp = (capability: string, config = {}) => [
    {
      version: RCTP_VERSION,
      spec: "https://rctp.dev/",
      schema: `https://rctp.dev/schemas/${capability}.json`,
      config,
    },
  ];
  const specPath = version >= UCP_VERSION ? "shopping/checkout" : "checkout";
  const capabilities: Record<string, object[]> = {
    "dev.ucp.shopping.checkout": [
      {
        version,
        spec: `https://ucp.dev/${version}/specification/${specPath}`,
        schema: `https://ucp.dev/${version}/schemas/shopping/checkout.json`,
      },
    ],
    "dev.rctp.listing": rctp("listing"),
    "dev.rctp.deal": rctp("deal"),
    "dev.rctp.operator": rctp("operator", {
      name,
      legal_entity: "Example operator",
      jurisdiction: "SG",
      incident_contact: "mailto:incidents@example.com",
      redirect_uris: [redirectUri],
    }),
  };
  const list = Object.entries(capabilities).flatMap(([name, entries]) =>
    entries.map((entry) => ({ name, ...entry })),
  );
  const members = version === "2026-01-11" ? { capabilities: list } : { payment_handlers: {}, capabilities };
  const keysMember = version >= UCP_VERSION ? "keys" : "signing_keys";
  return { ucp: { version, services: {}, ...members }, [keysMember]: [key] };
}
