// serve.js PORT FOLDER: as much of ClickHouse's HTTP interface as pmuctl uses, on loopback, in
// front of chdb, which is a current engine as a library. FOLDER holds config.xml and gets the data.
//
// The SQL, its settings and the formats are the engine's. The HTTP side is only an imitation: it
// ignores credentials, gives every failure status 500, and never fails after sending rows.
"use strict";

const fs = require("node:fs/promises");
const http = require("node:http");
const path = require("node:path");
const { buffer } = require("node:stream/consumers");
const zlib = require("node:zlib");

const { Session } = require("chdb");

const [port, folder] = process.argv.slice(2);

function connect() {
  return new Session(path.join(folder, "data"), {
    connectionArgs: [`--config-file=${path.join(folder, "config.xml")}`],
  });
}

/** @param {string} text */
function quote(text) {
  return `'${text.replace(/[\\']/g, "\\$&")}'`;
}

/**
 * chdb takes no binary input but from a file.
 * @param {Session} session
 * @param {string} statement INSERT INTO ... FORMAT NAME
 * @param {Uint8Array} rows
 */
async function insert(session, statement, rows) {
  const scratch = await fs.mkdtemp(path.join(folder, "rows-"));
  const file = path.join(scratch, "rows");
  const from = ` FROM INFILE ${quote(file)}`;

  try {
    await fs.writeFile(file, rows);
    await session.queryAsync(statement.replace(/ FORMAT \w+$/, (format) => from + format));
  } finally {
    await fs.rm(scratch, { recursive: true });
  }
}

/**
 * @param {Session} session
 * @param {http.IncomingMessage} request
 * @returns {Promise<Uint8Array>}
 */
async function answer(session, request) {
  const parameters = new URL(request.url ?? "", "http://127.0.0.1").searchParams;
  const type = request.headers["content-type"] ?? "";
  const sent = await buffer(request);
  const body = request.headers["content-encoding"] === "gzip" ? zlib.gunzipSync(sent) : sent;

  /**
   * What is never taken is a setting.
   * @param {string} name
   */
  function take(name) {
    const value = parameters.get(name);

    parameters.delete(name);
    return value;
  }

  const query = take("query");
  const database = take("database");

  take("wait_end_of_query");
  if (database)
    await session.queryAsync(`USE ${database}`);
  if (type.startsWith("multipart/form-data")) {
    const form = await new Response(body, { headers: { "content-type": type } }).formData();

    for (const [name, part] of form) {
      const rows = new Uint8Array(await new Response(part).arrayBuffer());

      await session.queryAsync(`CREATE TEMPORARY TABLE ${name} (${take(`${name}_structure`)})`);
      await insert(session, `INSERT INTO ${name} FORMAT ${take(`${name}_format`)}`, rows);
    }
  }

  const settings = [...parameters].map(([name, value]) => `${name} = ${quote(value)}`);

  if (settings.length > 0)
    await session.queryAsync(`SET ${settings.join(", ")}`);
  if (query?.startsWith("INSERT") && body.length > 0) {
    await insert(session, query, body);
    return new Uint8Array();
  }
  return (await session.queryAsync(query ?? body.toString(), { format: "TabSeparated" })).bytes();
}

// The engine runs for as long as any session is open.
const engine = connect();

http.createServer(async (request, response) => {
  const session = connect();

  try {
    response.end(await answer(session, request));
  } catch (error) {
    response.writeHead(500).end(`${String(error).replace(/^.*?(?=Code: )/, "")}\n`);
  } finally {
    session.close();
  }
}).on("close", () => engine.close()).listen(Number(port), "127.0.0.1");
