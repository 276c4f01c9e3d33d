// Asks the server again and again, and says so when the figures are no longer current.

const REFRESH_MILLISECONDS = 2000;
const LATE_MILLISECONDS = 6000;
const GIVE_UP_MILLISECONDS = 120_000; // a dead tunnel never closes the connection
const SIGN_IN_URL = pageData().signInUrl; // null where nobody signs in
const SERVER = SIGN_IN_URL === null ? "kwota dashboard" : "The server";

class Follower {
  #address;
  #draw;
  #pause;
  #timer;
  #isAsking = false;
  #isSignedOut = false;
  #heardAt = Date.now();
  #asOf = "";
  #failure = "";

  // `address` gives the address of the figures for the reader's present choice.
  constructor(address, draw, pause = REFRESH_MILLISECONDS) {
    [this.#address, this.#draw, this.#pause] = [address, draw, pause];
    // A server that hangs gives no error, so the clock has to tell.
    setInterval(() => this.#mark(), 1000);
    document.addEventListener("visibilitychange", () => this.askIn(0));
    this.askIn(0);
  }

  askIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#ask(), milliseconds);
  }

  async #ask() {
    this.#mark();
    if (this.#isAsking || this.#isSignedOut || (document.hidden && this.#asOf)) return;
    const address = this.#address();
    this.#isAsking = true;
    try {
      const { figures, failure = "", isSignedOut } = await fetchFigures(address);
      this.#failure = failure;
      if (isSignedOut) {
        this.#isSignedOut = true;
        drawSignedOut(failure);
      } else if (figures && address === this.#address()) {
        this.#draw(figures);
        [this.#heardAt, this.#asOf] = [Date.now(), new Date(figures.now).toLocaleString()];
      }
    } finally {
      this.#isAsking = false;
      this.#mark();
      this.askIn(address !== this.#address() ? 0 : this.#failure ? REFRESH_MILLISECONDS : this.#pause);
    }
  }

  #mark() {
    if (this.#isSignedOut) return;
    const isSilent = Date.now() - this.#heardAt > LATE_MILLISECONDS + (this.#asOf ? this.#pause : REFRESH_MILLISECONDS);
    const failure = this.#failure || (isSilent ? `${SERVER} has not answered.` : "");
    const age = this.#asOf ? [`These figures are from ${this.#asOf}.`] : [];
    fillList("failure", failure ? [`Not up to date: ${failure}`, ...age] : []);
    document.body.classList.toggle("stale", Boolean(failure));
  }
}

async function fetchFigures(address) {
  const gone = { failure: SIGN_IN_URL === null ? `${SERVER} has stopped.` : `${SERVER} cannot be reached.` };
  try {
    // A proxy sends whoever is not signed in to its provider, which a script cannot follow.
    const options = { headers: { Accept: "application/json" }, redirect: "manual" };
    const answer = await fetch(address, { ...options, signal: AbortSignal.timeout(GIVE_UP_MILLISECONDS) });
    if (answer.ok) return { figures: await answer.json() };
    const words = answer.headers.get("Content-Type")?.startsWith("text/plain") && (await answer.text());
    if (SIGN_IN_URL !== null && (answer.type === "opaqueredirect" || [401, 403].includes(answer.status))) {
      return { isSignedOut: true, failure: (answer.status === 403 && words) || "Your sign-in has expired." };
    }
    return answer.status === 404 || !words ? gone : { failure: words }; // a new command has another address
  } catch {
    return gone;
  }
}

function drawSignedOut(why) {
  const address = new URL(SIGN_IN_URL || location.href, location.href);
  if (SIGN_IN_URL) address.searchParams.set("rd", location.pathname + location.search);
  const link = Object.assign(element("a", "Sign in again"), { href: address });
  for (const each of document.querySelectorAll("section, #notes")) each.remove();
  document.querySelector("header p").textContent = "Not signed in.";
  say("who", "");
  byId("failure").replaceChildren(made("li", "", `${why} `, link));
  byId("failure").hidden = false;
}
