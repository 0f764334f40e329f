// Bundles the page, and writes it as C++ for the `gpuyard` program. CMake runs it:
//
//   node build.mjs FOLDER
//
// FOLDER has the packages in node_modules/, and gets page_files.cc and licences.txt.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const sources = join(dirname(fileURLToPath(import.meta.url)), "src");
const folder = resolve(process.argv[2]);
const { build } = createRequire(join(folder, "package.json"))("esbuild");

const { outputFiles, metafile } = await build({
  entryPoints: { page: join(sources, "main.tsx") },
  absWorkingDir: folder,
  nodePaths: [join(folder, "node_modules")],
  outdir: folder,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["es2022", "chrome111", "firefox115", "safari16.4"],
  legalComments: "none",
  metafile: true,
  write: false,
});

function licenceOf(packageFolder) {
  const read = (name) => readFileSync(resolve(folder, packageFolder, name), "utf8");
  const { name, version, license } = JSON.parse(read("package.json"));
  const file = readdirSync(resolve(folder, packageFolder)).find((it) => /^licen[cs]e/i.test(it));
  return `${name} ${version} (${license})\n\n${read(file).trim()}\n`;
}

const packages = new Set(
  Object.keys(metafile.inputs).flatMap(
    (path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? [],
  ),
);
// Dagre's own bundle has Graphlib in it.
packages.add("node_modules/@dagrejs/graphlib");
const licences = [
  "The page of `gpuyard web` includes these libraries.\n",
  ...[...packages].map(licenceOf).sort(),
].join("\n\n");

const output = (suffix) => outputFiles.find((file) => file.path.endsWith(suffix)).contents;
const files = [
  ["/", "text/html; charset=utf-8", readFileSync(join(sources, "index.html"))],
  ["/page.js", "text/javascript; charset=utf-8", output(".js")],
  ["/page.css", "text/css; charset=utf-8", output(".css")],
  ["/icon.svg", "image/svg+xml", readFileSync(join(sources, "icon.svg"))],
  ["/licences.txt", "text/plain; charset=utf-8", Buffer.from(licences)],
];

const literal = (bytes) =>
  Array.from(bytes, (byte) => "\\" + byte.toString(8).padStart(3, "0")).join("");
const rows = files.map(
  ([path, type, bytes]) => `    {"${path}", "${type}", {"${literal(bytes)}", ${bytes.length}}},`,
);
writeFileSync(join(folder, "licences.txt"), licences);
writeFileSync(
  join(folder, "page_files.cc"),
  `// Written by client/web/build.mjs.
#include "client/cli/web/page_files.h"

std::span<const gpuyard::cli::PageFile> gpuyard::cli::PageFiles() {
  static constexpr PageFile kFiles[] = {
${rows.join("\n")}
  };
  return kFiles;
}
`,
);
