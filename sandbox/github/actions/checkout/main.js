// Gives git the commands that actions/checkout gives. Like that action, it takes a tarball where there is no git.
const { spawnSync } = require("child_process");
const fs = require("fs");
const path = require("path");
const { input, request, run, workspace } = require("./toolkit");

const { GITHUB_REPOSITORY: repository, GITHUB_SERVER_URL: server, GITHUB_REF: ref, GITHUB_SHA: sha } = process.env;
const target = path.resolve(workspace, input("path"));
const origin = `${server}/${repository}`;
const headerKey = `http.${server}/.extraheader`;
const environment = { ...process.env, GIT_TERMINAL_PROMPT: "0", GCM_INTERACTIVE: "Never" };

function tryGit(...words) {
  console.log(`[command]git ${words.join(" ")}`);
  const done = spawnSync("git", words, { cwd: target, env: environment, encoding: "utf8" });
  process.stdout.write(`${done.stdout ?? ""}${done.stderr ?? ""}`);
  return done;
}

function git(...words) {
  const { status } = tryGit(...words);
  if (status !== 0) throw new Error(`git ${words[0]} failed with exit code ${status}`);
}

// In a container the workspace has another owner. The user's own global configuration is left as it is.
function withSafeDirectory(action) {
  const home = fs.mkdtempSync(path.join(process.env.RUNNER_TEMP, "checkout-"));
  const own = path.join(process.env.HOME ?? "/", ".gitconfig");
  if (fs.existsSync(own)) fs.copyFileSync(own, path.join(home, ".gitconfig"));
  environment.HOME = home;
  try {
    git("config", "--global", "--add", "safe.directory", target);
    action();
  } finally {
    fs.rmSync(home, { recursive: true });
  }
}

function emptyTarget() {
  console.log(`Deleting the contents of '${target}'`);
  for (const name of fs.readdirSync(target)) fs.rmSync(path.join(target, name), { recursive: true, force: true });
}

function removeCredentials() {
  if (fs.readFileSync(path.join(target, ".git/config"), "utf8").includes("extraheader")) {
    git("config", "--local", "--unset-all", headerKey);
  }
}

function prepareRepository() {
  const isRepository = fs.existsSync(path.join(target, ".git"));
  if (isRepository && tryGit("config", "--local", "--get", "remote.origin.url").stdout.trim() === origin) {
    if (input("clean") === "true") {
      git("clean", "-ffdx");
      git("reset", "--hard", "HEAD");
    }
  } else {
    emptyTarget();
    git("init", target);
    git("remote", "add", "origin", origin);
  }
  git("config", "--local", "gc.auto", "0");
}

function fetchAndCheckOut() {
  const [, kind, name] = ref.match(/^refs\/(heads|pull|tags)\/(.*)$/);
  const local = { heads: `refs/remotes/origin/${name}`, pull: `refs/remotes/pull/${name}`, tags: ref }[kind];
  const depth = Number(input("fetch-depth")) > 0 ? [`--depth=${input("fetch-depth")}`] : [];
  const fetch = ["-c", "protocol.version=2", "fetch"];
  if (depth.length && input("fetch-tags") !== "true") fetch.push("--no-tags");
  fetch.push("--prune", "--no-recurse-submodules", ...(input("filter") ? [`--filter=${input("filter")}`] : []));
  if (!depth.length) {
    const unshallow = fs.existsSync(path.join(target, ".git/shallow")) ? ["--unshallow"] : [];
    git(...fetch, ...unshallow, "origin", "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*");
  }
  if (depth.length || tryGit("rev-parse", "--verify", "--quiet", local).stdout.trim() !== sha) {
    git(...fetch, ...depth, "origin", `+${sha}:${local}`);
  }
  tryGit("sparse-checkout", "disable");
  tryGit("config", "--local", "--unset-all", "extensions.worktreeConfig");
  git("checkout", "--progress", "--force", ...(kind === "heads" ? ["-B", name] : []), local);
  if (input("submodules") !== "false") {
    const recursive = input("submodules") === "recursive" ? ["--recursive"] : [];
    git("submodule", "sync", ...recursive);
    git("-c", "protocol.version=2", "submodule", "update", "--init", "--force", ...depth, ...recursive);
    git("submodule", "foreach", ...recursive, "git config --local gc.auto 0");
  }
  git("log", "-1", "--format=%H");
}

async function downloadTarball() {
  console.log("There is no git on PATH, so the repository is downloaded through the REST API");
  if (input("submodules") !== "false") throw new Error("Input 'submodules' needs git on PATH.");
  emptyTarget();
  const url = `${process.env.GITHUB_API_URL}/repos/${repository}/tarball/${sha}`;
  const archive = await request("GET", url, { Authorization: `token ${input("token")}` });
  const tar = spawnSync("tar", ["xz", "--strip-components=1", "-C", target], { input: archive });
  if (tar.status !== 0) throw new Error(`tar failed: ${tar.error ?? tar.stderr}`);
}

async function checkOut() {
  fs.appendFileSync(process.env.GITHUB_STATE, "isPost=true\n");
  if (!`${target}/`.startsWith(`${workspace}/`)) throw new Error(`Repository path '${target}' is not under '${workspace}'`);
  console.log(`Syncing repository: ${repository}`);
  fs.mkdirSync(target, { recursive: true });
  if (tryGit("version").error) return downloadTarball();
  const credential = Buffer.from(`x-access-token:${input("token")}`).toString("base64");
  console.log(`::add-mask::${credential}`);
  withSafeDirectory(() => {
    prepareRepository();
    git("config", "--local", headerKey, `AUTHORIZATION: basic ${credential}`);
    fetchAndCheckOut();
    if (input("persist-credentials") !== "true") removeCredentials();
  });
}

function cleanUp() {
  if (fs.existsSync(path.join(target, ".git/config"))) withSafeDirectory(removeCredentials);
}

run(process.env.STATE_isPost ? cleanUp : checkOut);
