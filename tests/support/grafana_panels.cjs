// Opens dashboards as nearly as is possible without a Grafana server, and prints what each panel would draw.
// Escaping, intervals, transformations, overrides, units, colours and links are those of Grafana's own library.
// What its server and its panels add is modelled here: variables, macros, and turning InfluxDB's reply into frames.
const { JSDOM } = require("jsdom");
globalThis.window = new JSDOM("", { url: "http://grafana.invalid/" }).window;
globalThis.document = window.document;
globalThis.navigator ??= window.navigator;
console.log = console.info = console.error; // the library's own remarks
const data = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

const SCREEN_PIXELS = 1920;
const job = JSON.parse(require("fs").readFileSync(0, "utf8"));
const theme = data.createTheme();

data.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(data.standardTransformers))].map((one) => ({ id: one.id, transformation: one })),
);
const PROCESSORS = { displayName: data.displayNameOverrideProcessor };
const OF_NUMBERS = ["min", "max", "decimals"];
data.standardFieldConfigEditorRegistry.setInit(() =>
  ["displayName", "unit", "noValue", "thresholds", "mappings", "links", "color", ...OF_NUMBERS].map((id) => ({
    id,
    path: id,
    process: PROCESSORS[id] ?? data.identityOverrideProcessor,
    shouldApply: (field) => field.type === "number" || !OF_NUMBERS.includes(id),
    settings: { expandTemplateVars: true },
  })),
);

const FORMATS = { regex: data.escapeRegex, percentencode: encodeURIComponent, undefined: String };

function interpolate(text, variables, scoped) {
  const { field, rowIndex } = scoped?.__dataContext?.value ?? {};
  const known = { ...variables, "__field.name": field?.name, "__value.raw": field?.values[rowIndex] };
  return text.replace(/\$\{([\w.]+)(?::(\w+))?\}/g, (whole, name, format) => {
    if (known[name] === undefined) throw new Error(`${whole} is not defined in ${text}`);
    return FORMATS[format](known[name]);
  });
}

function column(name, values, shownAs = name) {
  const type = name === "Time" ? "time" : typeof (values.find((value) => value !== null) ?? 0);
  return { name, type, values, config: name === "Time" ? {} : { displayNameFromDS: shownAs } };
}

function frames(series, target) {
  if (!series.length) return [];
  const [{ columns, tags = {} }] = series;
  const all = (pick) => series.flatMap((one) => one.values.map((row) => pick(row, one)));
  if (target.resultFormat === "table") {
    const fields = [
      column("Time", all((row) => row[0])),
      ...Object.keys(tags).map((tag) => column(tag, all((_, one) => one.tags[tag]))),
      ...columns.slice(1).map((name, index) => column(name, all((row) => row[index + 1]))),
    ];
    return [data.createDataFrame({ refId: target.refId, fields })];
  }
  return series.flatMap((one) =>
    columns.slice(1).map((name, index) => {
      const values = (at) => one.values.map((row) => row[at]);
      const fields = [column("Time", values(0)), column("Value", values(index + 1), target.alias?.replace("$col", name))];
      return data.createDataFrame({ refId: target.refId, fields });
    }),
  );
}

async function ask(query, board, variables, width = 24) {
  const range = data.rangeUtil.convertRawToRange(board.time);
  const { interval } = data.rangeUtil.calculateInterval(range, (SCREEN_PIXELS * width) / 24, job.source.jsonData.timeInterval);
  const q = interpolate(query, variables)
    .replaceAll("$timeFilter", `time >= ${range.from.valueOf()}ms and time <= ${range.to.valueOf()}ms`)
    .replaceAll("$__interval", interval);
  const address = `${job.source.url}/query?${new URLSearchParams({ db: job.source.jsonData.dbName, epoch: "ms" })}`;
  const reply = await (await fetch(address, { method: "POST", headers: job.headers, body: new URLSearchParams({ q }) })).json();
  const error = reply.error ?? reply.results[0].error;
  if (error) throw new Error(`${error} in ${q}`);
  return reply.results[0].series ?? [];
}

function shown(display) {
  const named = ["text", "green", "yellow", "orange", "red", "blue"];
  const same = (name) => data.colorManipulator.asHexString(theme.visualization.getColorByName(name));
  const colour = display.color && data.colorManipulator.asHexString(display.color);
  const value = Number.isNaN(display.numeric) ? null : display.numeric;
  return { text: data.formattedValueToString(display), value, colour: named.find((name) => same(name) === colour) ?? colour };
}

const nameOf = (field, frame, all) => data.getFieldDisplayName(field, frame, all);

function figures(all, { options, fieldConfig }, replaceVariables) {
  const found = data.getFieldDisplayValues({ data: all, reduceOptions: options.reduceOptions, fieldConfig, replaceVariables, theme });
  return Object.fromEntries(found.map(({ display }) => [display.title ?? "", shown(display)]));
}

function line(field) {
  const { unit, min, max } = field.config;
  return { values: field.values, unit, range: [min ?? null, max ?? null] };
}

const PANELS = {
  stat: figures,
  bargauge: figures,
  table(all) {
    if (all.length > 1) throw new Error("A table shows only one frame at a time");
    const cell = (field, row) => ({
      ...shown(field.display(field.values[row])),
      links: field.getLinks({ valueRowIndex: row }).map((link) => link.href),
    });
    return all.flatMap((frame) =>
      Array.from({ length: frame.length }, (_, row) =>
        Object.fromEntries(frame.fields.map((field) => [nameOf(field, frame, all), cell(field, row)])),
      ),
    );
  },
  trend(all, { options }) {
    if (!all.length) return {};
    if (all.length > 1) throw new Error("A trend panel takes only one frame");
    const [frame] = all;
    const x = frame.fields.find((field) => field.name === options.xField);
    if (x?.type !== "number" || !data.isLikelyAscendingVector(x.values)) throw new Error("No ascending x field");
    return Object.fromEntries(frame.fields.map((field) => [nameOf(field, frame, all), line(field)]));
  },
  timeseries: (all) => Object.fromEntries(all.map((frame) => [nameOf(frame.fields[1], frame, all), line(frame.fields[1])])),
};

async function open(board) {
  const variables = {};
  const choices = {};
  for (const { name, type, query, current, skipUrlSync } of board.templating.list) {
    const wanted = (skipUrlSync ? undefined : job.variables[name]) ?? current?.value;
    if (type === "query") {
      const rows = (await ask(query, board, variables)).flatMap((one) => one.values);
      choices[name] = rows.map((row) => row[1].toString()); // Grafana too fails on a null here
    }
    variables[name] = type !== "query" || choices[name].includes(wanted) ? wanted : (choices[name][0] ?? "");
  }
  const replaceVariables = (text, scoped) => interpolate(text, variables, scoped);
  const drawn = { choices };
  for (const panel of board.panels) {
    const queried = [];
    for (const target of panel.targets) {
      queried.push(...frames(await ask(target.query, board, variables, panel.gridPos.w), target));
    }
    const transformed = await lastValueFrom(data.transformDataFrame(panel.transformations ?? [], queried));
    // JSON has no infinity, so a dashboard's first threshold is null.
    panel.fieldConfig = JSON.parse(JSON.stringify(panel.fieldConfig), (key, value) =>
      key === "steps" ? value.map((step) => ({ ...step, value: step.value ?? -Infinity })) : value,
    );
    const all = data.applyFieldOverrides({ data: transformed, fieldConfig: panel.fieldConfig, replaceVariables, theme });
    (drawn[panel.type] ??= {})[panel.title] = PANELS[panel.type](all, panel, replaceVariables);
  }
  return [board.uid.replace("fedgauge-", ""), drawn];
}

Promise.all(job.boards.map(open)).then((boards) => process.stdout.write(JSON.stringify(Object.fromEntries(boards))));
