// Starts a workflow with an encrypted input, and prints its result from the status topic.
// The domain must publish status as JSON: HEADRACE_STATUS_FORMAT=json.

import { randomUUID } from "node:crypto";
import * as kafka from "@platformatic/kafka";
import { open, seal } from "./envelope.js";

const GOING_ON = new Set(["running", "stalled", "paused", "continued"]);

const [workflow, input] = process.argv.slice(2);
if (input === undefined) {
  console.error("Usage: node execute.js WORKFLOW JSON");
  process.exit(2);
}
const domain = process.env.HEADRACE_DOMAIN ?? "polyglot";
const id = `node-${randomUUID()}`;
const connection = {
  clientId: id,
  bootstrapBrokers: (process.env.HEADRACE_BROKERS ?? "127.0.0.1:9092").split(","),
};

/** A stream of all that is written to the topic from now on. */
async function listen(consumer, topic) {
  const ends = await consumer.listOffsets({ topics: [topic] });
  const offsets = ends.get(topic).map((offset, partition) => ({ topic, partition, offset }));
  return consumer.consume({ topics: [topic], mode: "manual", offsets, autocommit: false });
}

async function send(command) {
  const producer = new kafka.Producer({
    ...connection,
    serializers: kafka.stringSerializers,
    partitioner: kafka.compatibilityPartitioner, // Java's, which spares the command a forwarding.
    acks: kafka.ProduceAcks.ALL,
  });
  const value = JSON.stringify(command);
  await producer.send({ messages: [{ topic: `${domain}.commands`, key: id, value }] });
  await producer.close();
}

async function awaitEnd(statuses) {
  for await (const { key, value } of statuses) {
    if (key !== id) continue;
    const change = JSON.parse(value);
    if (!GOING_ON.has(change.status)) return change;
  }
}

const consumer = new kafka.Consumer({
  ...connection,
  groupId: id,
  deserializers: kafka.stringDeserializers,
  maxWaitTime: 500,
});
// Listen first: the run may be over before send returns.
const statuses = await listen(consumer, `${domain}.status`);
await send({ type: "start", workflow, workflow_id: id, request_id: id, sealed_input: seal(input) });
const { status, result, error } = await awaitEnd(statuses);
await consumer.close(true);

if (status === "completed") {
  console.log(open(result.$sealed));
} else {
  console.log(status);
  const sealed = error?.details?.$sealed;
  if (error) console.log(error.type, sealed ? open(sealed) : error.message);
  process.exitCode = 1;
}
