package example;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.security.SecureRandom;
import java.util.Arrays;
import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.zip.GZIPInputStream;
import javax.crypto.Cipher;
import javax.crypto.Mac;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.SecretKeySpec;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;

/** Seals JSON in a Payload record with AES-GCM, and opens one that has any built-in codecs. */
public final class Envelope {
  public static final Schema PAYLOAD = Avro.schema("Start").getField("input").schema();
  public static final Schema LAYER = PAYLOAD.getField("layers").schema().getElementType();

  private static final int NONCE_BYTES = 12;
  private static final int TAG_BITS = 128;
  private static final int HMAC_BYTES = 32;
  private static final int MAX_UNZIPPED_BYTES = 64 << 20;
  private static final SecureRandom RANDOM = new SecureRandom();

  /** This process lacks a key or a codec. Another may have it. */
  public static final class Unavailable extends GeneralSecurityException {
    Unavailable(String message) {
      super(message);
    }
  }

  private final Map<String, byte[]> keys = new LinkedHashMap<>();

  /** Takes the keys from HEADRACE_KEYS. The first encrypts. */
  public Envelope() {
    for (String entry : System.getenv().getOrDefault("HEADRACE_KEYS", "").split(",")) {
      String[] parts = entry.strip().split(":", 2);
      if (parts.length != 2) {
        throw new IllegalArgumentException("Set HEADRACE_KEYS to id:base64[,id:base64].");
      }
      keys.put(parts[0], Base64.getDecoder().decode(parts[1]));
    }
  }

  public GenericRecord seal(byte[] json) throws GeneralSecurityException {
    String keyId = keys.keySet().iterator().next();
    byte[] nonce = new byte[NONCE_BYTES];
    RANDOM.nextBytes(nonce);
    byte[] sealed = aes(Cipher.ENCRYPT_MODE, key(keyId), nonce).doFinal(json); // Ends with the tag.
    var data = ByteBuffer.allocate(NONCE_BYTES + sealed.length).put(nonce).put(sealed).flip();
    var layer = new GenericRecordBuilder(LAYER).set("codec", "aes-gcm").set("key_id", keyId);
    return new GenericRecordBuilder(PAYLOAD)
        .set("data", data)
        .set("layers", List.of(layer.build()))
        .build();
  }

  public byte[] open(GenericRecord payload) throws GeneralSecurityException, IOException {
    ByteBuffer buffer = (ByteBuffer) payload.get("data");
    byte[] data = new byte[buffer.remaining()];
    buffer.duplicate().get(data);
    List<?> layers = (List<?>) payload.get("layers");
    for (int i = layers.size() - 1; i >= 0; i--) {
      GenericRecord layer = (GenericRecord) layers.get(i);
      String codec = layer.get("codec").toString();
      String keyId = layer.get("key_id").toString();
      data =
          switch (codec) {
            case "aes-gcm" -> decrypt(data, key(keyId));
            case "hmac" -> verify(data, key(keyId));
            case "gzip" -> unzip(data);
            default -> throw new Unavailable("This program has no codec '" + codec + "'.");
          };
    }
    return data;
  }

  private byte[] key(String id) throws Unavailable {
    if (!keys.containsKey(id)) {
      throw new Unavailable("HEADRACE_KEYS has no key '" + id + "'.");
    }
    return keys.get(id);
  }

  private static Cipher aes(int mode, byte[] key, byte[] nonce) throws GeneralSecurityException {
    Cipher cipher = Cipher.getInstance("AES/GCM/NoPadding");
    cipher.init(mode, new SecretKeySpec(key, "AES"), new GCMParameterSpec(TAG_BITS, nonce));
    return cipher;
  }

  private static byte[] decrypt(byte[] data, byte[] key) throws GeneralSecurityException {
    if (data.length < NONCE_BYTES + TAG_BITS / 8) {
      throw new GeneralSecurityException("The payload is too short for AES-GCM.");
    }
    return aes(Cipher.DECRYPT_MODE, key, Arrays.copyOf(data, NONCE_BYTES))
        .doFinal(data, NONCE_BYTES, data.length - NONCE_BYTES);
  }

  private static byte[] verify(byte[] data, byte[] key) throws GeneralSecurityException {
    byte[] body = Arrays.copyOfRange(data, Math.min(HMAC_BYTES, data.length), data.length);
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    if (!MessageDigest.isEqual(mac.doFinal(body), Arrays.copyOf(data, HMAC_BYTES))) {
      throw new GeneralSecurityException("The payload's HMAC does not match.");
    }
    return body;
  }

  private static byte[] unzip(byte[] data) throws IOException {
    try (var stream = new GZIPInputStream(new ByteArrayInputStream(data))) {
      byte[] body = stream.readNBytes(MAX_UNZIPPED_BYTES);
      if (stream.read() != -1) {
        throw new IOException("The payload unzips to more than 64 MiB.");
      }
      return body;
    }
  }
}
