// Answers with a JavaScript function: MODULE-OR-FILE FUNCTION. Each line of input is its list of arguments.
// @ts-check
"use strict";

const { existsSync, writeSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { pathToFileURL } = require("node:url");

/**
 * JSON would turn NaN and undefined into null, and a map into nothing.
 * @param {string} _key
 * @param {unknown} value
 * @returns {unknown}
 */
function plain(_key, value) {
  if (value === undefined || typeof value === "function" || (typeof value === "number" && !Number.isFinite(value))) {
    return { odd: String(value) };
  }
  if (Object.is(value, -0)) return { odd: "-0" };
  if (typeof value === "bigint") return String(value);
  return value instanceof Map || value instanceof Set ? [...value] : value;
}

/** @returns {Promise<void>} */
async function main() {
  const [module, name] = process.argv.slice(-2);
  const write = process.stdout.write.bind(process.stdout);
  // What the function prints is no part of its result.
  process.stdout.write = process.stderr.write.bind(process.stderr);
  const loaded = await import(existsSync(module) ? pathToFileURL(module).href : module);
  const path = name.split(".");
  const last = path.pop() ?? name;
  const owners = [loaded, loaded.default].map((root) => path.reduce((outer, key) => outer?.[key], root));
  const owner = owners.find((candidate) => typeof candidate?.[last] === "function");
  if (!owner) {
    writeSync(2, `Error: ${module} exports no function ${name}\n`);
    process.exit(1);
  }
  for await (const line of createInterface({ input: process.stdin })) {
    const given = JSON.parse(line);
    try {
      write(`${JSON.stringify(await owner[last](...(Array.isArray(given) ? given : [given])), plain)}\n`);
    } catch (error) {
      write(`${JSON.stringify({ error: error instanceof Error ? error.name : String(error) })}\n`);
    }
  }
}

main();
