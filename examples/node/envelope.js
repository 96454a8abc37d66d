// Seals a value with AES-GCM, and opens one that has any built-in codecs.

import * as crypto from "node:crypto";
import { gunzipSync } from "node:zlib";

const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const HMAC_BYTES = 32;

// The first key encrypts.
const keys = new Map(
  (process.env.HEADRACE_KEYS ?? "").split(",").map((entry) => {
    const [id, base64] = entry.trim().split(":");
    if (!base64) throw new Error("Set HEADRACE_KEYS to id:base64[,id:base64].");
    return [id, Buffer.from(base64, "base64")];
  }),
);

function key(id) {
  if (!keys.has(id)) throw new Error(`HEADRACE_KEYS has no key '${id}'.`);
  return keys.get(id);
}

const aes = (secret) => `aes-${secret.length * 8}-gcm`;

function decrypt(data, secret) {
  const nonce = data.subarray(0, NONCE_BYTES);
  const cipher = crypto.createDecipheriv(aes(secret), secret, nonce, { authTagLength: TAG_BYTES });
  cipher.setAuthTag(data.subarray(-TAG_BYTES));
  return Buffer.concat([cipher.update(data.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]);
}

function verify(data, secret) {
  const body = data.subarray(HMAC_BYTES);
  const expected = crypto.createHmac("sha256", secret).update(body).digest();
  if (!crypto.timingSafeEqual(expected, data.subarray(0, HMAC_BYTES))) {
    throw new Error("The payload's HMAC does not match.");
  }
  return body;
}

function undo(data, { codec, key_id }) {
  if (codec === "aes-gcm") return decrypt(data, key(key_id));
  if (codec === "hmac") return verify(data, key(key_id));
  if (codec === "gzip") return gunzipSync(data, { maxOutputLength: 64 * 2 ** 20 });
  throw new Error(`This program has no codec '${codec}'.`);
}

/** Both functions keep JSON as text, because JSON.parse rounds large integers. */
export function seal(json) {
  const [[key_id, secret]] = keys;
  const nonce = crypto.randomBytes(NONCE_BYTES);
  const cipher = crypto.createCipheriv(aes(secret), secret, nonce);
  const data = Buffer.concat([nonce, cipher.update(json), cipher.final(), cipher.getAuthTag()]);
  return { data: data.toString("base64"), layers: [{ codec: "aes-gcm", key_id }] };
}

export function open({ data, layers }) {
  return layers.reduceRight(undo, Buffer.from(data, "base64")).toString();
}
