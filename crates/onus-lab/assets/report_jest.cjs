// Loaded by each Node.js process of a test run. If that is jest or vitest, it also writes its results as JSON.
// @ts-check
"use strict";

/** @type {string} */
const report = `${__dirname}/jest-${process.pid}.json`;
/** @type {[RegExp, string[]][]} */
const flagsByProgram = [
  [/\/(\.bin\/jest|jest(-cli)?\/bin\/jest\.js)$/, ["--json", `--outputFile=${report}`]],
  [/\/(\.bin\/vitest|vitest\/vitest\.mjs)$/, ["--reporter=default", "--reporter=json", `--outputFile.json=${report}`]],
];

for (const [program, flags] of flagsByProgram) {
  if (program.test(process.argv[1] ?? "")) {
    const end = process.argv.indexOf("--");
    process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
  }
}
