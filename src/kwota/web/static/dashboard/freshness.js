// Asks the server again and again, and says so when the figures are no longer current.

const REFRESH_MILLISECONDS = 2000;
const STALE_MILLISECONDS = 8000;
const GIVE_UP_MILLISECONDS = 120_000; // a dead tunnel never closes the connection

class Follower {
  #draw;
  #timer;
  #isAsking = false;
  #heardAt = Date.now();
  #asOf = "";
  #failure = "";

  constructor(draw) {
    this.#draw = draw;
    // A server that hangs gives no error, so the clock has to tell.
    setInterval(() => this.#mark(), 1000);
    document.addEventListener("visibilitychange", () => this.askIn(0));
  }

  askIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#ask(), milliseconds);
  }

  async #ask() {
    this.#mark();
    if (this.#isAsking || (document.hidden && this.#asOf)) return;
    const query = choiceQuery();
    this.#isAsking = true;
    try {
      const { overview, failure = "" } = await fetchOverview(query);
      this.#failure = failure;
      if (overview && query === choiceQuery()) {
        this.#draw(overview);
        [this.#heardAt, this.#asOf] = [Date.now(), new Date(overview.now).toLocaleString()];
      }
    } finally {
      this.#isAsking = false;
      this.#mark();
      this.askIn(query === choiceQuery() ? REFRESH_MILLISECONDS : 0);
    }
  }

  #mark() {
    const isSilent = Date.now() - this.#heardAt > STALE_MILLISECONDS;
    const failure = this.#failure || (isSilent ? "kwota dashboard has not answered." : "");
    const age = this.#asOf ? [`These figures are from ${this.#asOf}.`] : [];
    fillList("failure", failure ? [`Not up to date: ${failure}`, ...age] : []);
    document.body.classList.toggle("stale", Boolean(failure));
  }
}

async function fetchOverview(query) {
  const stopped = { failure: "kwota dashboard has stopped." };
  try {
    const answer = await fetch(`overview?${query}`, { signal: AbortSignal.timeout(GIVE_UP_MILLISECONDS) });
    if (answer.ok) return { overview: await answer.json() };
    return answer.status === 404 ? stopped : { failure: await answer.text() }; // a new one has another address
  } catch {
    return stopped;
  }
}
