// Numbers and names as people read them.

/** The server may send 64-bit numbers as strings. */
export type Figure = number | string;

export const count = (value: Figure): string => Number(value).toLocaleString("en-US");

export const counted = (value: Figure, noun: string): string =>
  `${count(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;

export function bytes(value: Figure): string {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, Number(value))) / 10));
  return `${(Number(value) / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(seconds: Figure): string {
  const units = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
  ] as const;
  const [size, unit] = units.find(([size]) => Number(seconds) >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Number(seconds) / size)} ${unit}`;
}

/** A database, table or column as it is written in SQL. */
export const sqlName = (name: string): string =>
  /^[A-Za-z_]\w*$/.test(name) ? name : `\`${name.replace(/[\\`]/g, "\\$&")}\``;

export const isNumeric = (type: string): boolean =>
  /^(LowCardinality\(|Nullable\(|SimpleAggregateFunction\(\w+, )*(U?Int|Float|Decimal)\d*\b/.test(type);

export const isTime = (type: string): boolean => /^(LowCardinality\(|Nullable\()*Date/.test(type);
