// Prints, for each file, a JSON list of the errors that the official parser finds in it.
const { readFileSync } = require("node:fs");
const { Parser } = require("@asyncapi/parser");
const { AvroSchemaParser } = require("@asyncapi/avro-schema-parser");

(async () => {
  const parser = new Parser({ schemaParsers: [AvroSchemaParser()] });
  for (const path of process.argv.slice(2)) {
    const { diagnostics } = await parser.parse(readFileSync(path, "utf8"));
    const errors = diagnostics.filter((each) => each.severity === 0);
    console.log(JSON.stringify(errors.map((each) => `${each.path.join("/")}: ${each.message}`)));
  }
})();
