// What the stand-in's actions share. Each gets a copy of this file.
const fs = require("fs");
const path = require("path");

const workspace = process.env.GITHUB_WORKSPACE;

const input = (name) => (process.env[`INPUT_${name.toUpperCase()}`] || "").trim();

// The runner only warns of an input that action.yml lacks. Ignoring one would hide a difference from the real action.
function refuseUnknownInputs() {
  const manifest = fs.readFileSync(path.join(__dirname, "action.yml"), "utf8");
  for (const variable of Object.keys(process.env).filter((name) => name.startsWith("INPUT_"))) {
    const name = variable.slice("INPUT_".length).toLowerCase();
    if (!manifest.includes(`\n  ${name}: {`)) throw new Error(`This stand-in action does not support: ${name}`);
  }
}

function request(method, url, headers = {}, body = undefined) {
  const client = require(url.startsWith("https:") ? "https" : "http");
  const ca = fs.readFileSync(path.join(__dirname, "ca.pem"));
  return new Promise((resolve, reject) => {
    const sent = client.request(url, { method, headers, ca, agent: false }, async (response) => {
      const chunks = [];
      for await (const chunk of response) chunks.push(chunk);
      const content = Buffer.concat(chunks);
      if (response.statusCode < 300) resolve(content);
      else reject(new Error(`(${response.statusCode}) ${content}`));
    });
    sent.on("error", reject).end(body);
  });
}

async function artifactService(method, name) {
  const token = process.env.ACTIONS_RUNTIME_TOKEN;
  const [, run, job] = JSON.parse(Buffer.from(token.split(".")[1], "base64url")).scp.split(":");
  const url = `${process.env.ACTIONS_RESULTS_URL}twirp/github.actions.results.api.v1.ArtifactService/${method}`;
  const body = JSON.stringify({ workflow_run_backend_id: run, workflow_job_run_backend_id: job, name });
  return JSON.parse(await request("POST", url, { Authorization: `Bearer ${token}` }, body));
}

async function run(action) {
  try {
    refuseUnknownInputs();
    await action();
  } catch (error) {
    console.log(`::error::${error.message}`);
    process.exitCode = 1;
  }
}

module.exports = { artifactService, input, request, run, workspace };
