// Opens a JSON array of payloads from standard input, and prints a line for each.

import { json } from "node:stream/consumers";
import { open } from "../../examples/node/envelope.js";

for (const vector of await json(process.stdin)) {
  try {
    console.log(open(vector));
  } catch {
    console.log("refused");
  }
}
