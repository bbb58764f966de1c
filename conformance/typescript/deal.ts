// Plays a whole deal against a running `rctp sandbox`, as the seller's agent and the buyer's.

import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs, promisify } from "node:util";

import { Agent } from "./agent.ts";

export const RCTP_BIN = process.env.RCTP_BIN ?? join(import.meta.dirname, "../../target/debug/rctp");

/** The members that this script reads. /rctp/v1/openapi.json has them all. */
interface Nouns {
  approval: { id: string; continue_url: string; result: Nouns };
  listing: { id: string; item_id: string };
  offer: { id: string };
  deal: { id: string; status: string; deal_terms: ReturnType<typeof terms>; checkout: { token: string } };
}

const STAGES = ["awaiting_payment", "funded", "shipped", "delivered", "release_due", "released"];

const sgd = (amount: number) => ({ amount, currency: "SGD" });
const terms = (amount: number) => ({
  price: sgd(amount),
  fulfillment_option_id: "shipping",
  payment_term_id: "protected",
});

async function ok<T = Nouns>(answer: Response): Promise<T> {
  if (!answer.ok) throw new Error(`${answer.url}: ${answer.status} ${await answer.text()}`);
  return (await answer.json()) as T;
}

/** Returns the deal, once its funds are released. */
export async function play(dir: string, say: (line: string) => void = console.log): Promise<Nouns["deal"]> {
  const { url } = JSON.parse(await readFile(join(dir, "sandbox.json"), "utf8")) as { url: string };
  using selling = await Agent.start(url, "Selling agent");
  using buying = await Agent.start(url, "Buying agent");

  /** The seller, with the sandbox's software passkey. */
  async function approve(...args: string[]) {
    const command = ["sandbox", "approve", "--dir", dir, "--seller", "seller-a", ...args];
    return JSON.parse((await promisify(execFile)(RCTP_BIN, command)).stdout) as { redirect: string };
  }

  async function decided(what: string, call: Promise<Response>) {
    const answer = await call;
    say(`${what}: ${answer.headers.get("RCTP-Decision")}`);
    return answer;
  }

  async function step(what: string, call: Promise<Response>, ...sellersTerms: string[]) {
    const answer = await decided(what, call);
    const nouns = await ok(answer);
    if (answer.status !== 202) return nouns;
    // An `ask`. Once the seller approves, the gateway performs the action itself.
    await approve(nouns.approval.continue_url, ...sellersTerms);
    return (await ok(await selling.call(`/rctp/v1/approvals/${nouns.approval.id}`))).approval.result;
  }

  /** The play holder and carrier act by themselves, so the deal may be past `status` already. */
  async function reach(id: string, status: string) {
    for (let tries = 0; tries < 300; tries++) {
      const { deal } = await ok(await buying.call(`/rctp/v1/deals/${id}`));
      if (STAGES.indexOf(deal.status) >= STAGES.indexOf(status)) {
        say(`the deal is ${deal.status}`);
        return deal;
      }
      await sleep(100);
    }
    throw new Error(`the deal never became ${status}`);
  }

  await selling.connect(async (consentUrl) => (await approve(consentUrl)).redirect);
  const draft = { title: "Phone, 128 GB", term_set: "goods.small/1", list_price: sgd(50000) };
  const { listing } = await step(
    "list at 500",
    selling.call("/rctp/v1/listings", draft),
    "--term=floor=40000",
  );

  const offer = (amount: number) =>
    buying.call("/rctp/v1/offers", { listing_id: listing.id, deal_terms: terms(amount) });
  await decided("offer 150", offer(15000));
  const first = (await step("offer 420", offer(42000))).offer;
  await step(
    "counter at 450",
    selling.call(`/rctp/v1/offers/${first.id}/counter`, { deal_terms: terms(45000) }),
  );
  // A counter cannot be accepted: the buyer agrees by offering its terms.
  const agreed = (await step("offer 450", offer(45000))).offer;
  const { id } = (await step("accept", selling.call(`/rctp/v1/offers/${agreed.id}/accept`, {}))).deal;

  // Only the buyer's view of the deal has the checkout token.
  const { token } = (await reach(id, "awaiting_payment")).checkout;
  const basket = { line_items: [{ item: { id: listing.item_id }, quantity: 1 }] };
  const payment = { payment: { instruments: [] } };
  const { ucpVersion, checkoutUrl } = buying.marketplace;
  const body = ucpVersion === "2026-01-11" ? { ...basket, currency: "SGD", ...payment } : basket;
  const redeem = buying.call(checkoutUrl, body, { "rctp-checkout": token });
  const session = await ok<{ id: string }>(await decided("check out", redeem));
  await step("pay", buying.call(`${checkoutUrl}/${session.id}/complete`, payment));
  await reach(id, "funded");

  await step("commit to ship", selling.call(`/rctp/v1/deals/${id}/commit-to-ship`, {}));
  await reach(id, "delivered");
  await step("sign accepted", buying.report(id, "accepted"));
  return await reach(id, "released");
}

if (import.meta.main) {
  await play(parseArgs({ options: { dir: { type: "string" } } }).values.dir ?? ".rctp-sandbox");
}
