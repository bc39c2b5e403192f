// What run_variants.py does, for JavaScript functions. Each version ends with a line that puts
// its functions in globalThis.rewardlabFunctions.
const fs = require("node:fs");
const path = require("node:path");
const url = require("node:url");
const util = require("node:util");
const vm = require("node:vm");

const UNKNOWN = "?";
const LONGEST_RESULT = 5000;
const job = JSON.parse(fs.readFileSync(process.argv.pop(), "utf8"));
const report = fs.openSync(job.report, "a");
const script = new vm.Script("rewardlabCall()");

// Node's time limit is by the wall clock, so a call that got little CPU time is tried again.
function callInTime(work) {
  globalThis.rewardlabCall = work;
  for (let timeout = job.seconds * 1000; ; timeout *= 2) {
    const start = process.cpuUsage();
    try {
      return script.runInThisContext({ timeout: Math.ceil(timeout) });
    } catch (error) {
      const wasStarved = process.cpuUsage(start).user < job.seconds * 0.5e6 && timeout < 5000;
      if (error?.code !== "ERR_SCRIPT_EXECUTION_TIMEOUT" || !wasStarved) throw error;
    }
  }
}

async function outcomeOf(run, text) {
  try {
    const value = await callInTime(() => run(...JSON.parse(text)[0]));
    const json = JSON.stringify(value);
    if (json?.length > LONGEST_RESULT) return UNKNOWN;
    const isPlain = json !== undefined && util.isDeepStrictEqual(JSON.parse(json), value);
    if (Object.is(value, -0)) return UNKNOWN;
    return "=" + (isPlain ? json : util.inspect(value, { breakLength: Infinity }).slice(0, 200));
  } catch (error) {
    const isLimit = error?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT" || /call stack/.test(error?.message);
    return isLimit ? UNKNOWN : "!" + (error?.name ?? "Error");
  }
}

async function runVariant(number, variant) {
  // A file is loaded only once, so each version gets its own, beside the original.
  const { dir, name, ext } = path.parse(path.resolve(variant.path));
  const file = path.join(dir, `${name}.${process.pid}.${number}${ext}`);
  fs.writeFileSync(file, variant.source);
  try {
    await import(url.pathToFileURL(file));
  } finally {
    fs.unlinkSync(file);
  }
  const functions = globalThis.rewardlabFunctions;
  const expected = variant.expected;
  const start = process.cpuUsage();
  let misses = 0;
  for (const [at, index] of variant.calls.entries()) {
    const [called, text] = job.calls[index];
    const outcome = await outcomeOf(functions[called.split(":").pop()], text);
    fs.writeSync(report, JSON.stringify([number, outcome]) + "\n");
    if (expected ? outcome !== expected[at] : outcome === UNKNOWN) misses += 1;
    if (misses >= variant.most_misses || (expected && outcome === UNKNOWN)) return;
    if (process.cpuUsage(start).user > job.variant_seconds * 1e6) return;
  }
}

async function main() {
  process.stdout.write = process.stderr.write = () => true;
  for (const [number, variant] of job.variants.entries()) {
    fs.writeSync(report, JSON.stringify([number, null]) + "\n"); // so that a crash can be placed
    await runVariant(number, variant).catch(() => {});
  }
  process.exit(0);
}

main();
