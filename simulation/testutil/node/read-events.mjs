// Usage: node read-events.mjs URL TOKEN COUNT. Prints the first COUNT events.
import { EventSource } from "eventsource";

const [url, token, count] = process.argv.slice(2);
const source = new EventSource(url, {
  fetch: (input, init) => fetch(input, { ...init, headers: { ...init.headers, Authorization: `Bearer ${token}` } }),
});
// The timer with which EventSource reconnects does not keep the process alive.
const keepAliveTimer = setInterval(() => {}, 60_000);
let remainingCount = Number(count);
source.onmessage = (message) => {
  const event = JSON.parse(message.data);
  console.log(event.key, event.state, event.cursor === message.lastEventId);
  if (--remainingCount === 0) {
    source.close();
    clearInterval(keepAliveTimer);
  }
};
