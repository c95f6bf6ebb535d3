// A result as a chart: its first column along the bottom, and each later column of numbers as a series.

import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  Colors,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
} from "chart.js";
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { isNumeric, isTime } from "./format";
import type { Answer, Row } from "./server";

Chart.register(
  BarController,
  BarElement,
  CategoryScale,
  Colors,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
);

/** More bars than this cannot be told apart. */
const MAX_BARS = 200;

const seriesOf = ({ columns }: Answer) =>
  columns.flatMap(({ name, type }, index) => (index > 0 && isNumeric(type) ? [{ label: name, index }] : []));

export const isChartable = (answer: Answer): boolean => answer.rows.length > 0 && seriesOf(answer).length > 0;

const numberAt = (row: Row, index: number) => Number(row[index] ?? Number.NaN);

/** Times are drawn as they are printed, whatever their zone and the browser's. */
const timeOf = (text: string) => Date.parse(text.length > 10 ? `${text.replace(" ", "T")}Z` : text);

function draw(canvas: HTMLCanvasElement, answer: Answer): { destroy(): void } {
  const [type, common] = [answer.columns[0]?.type ?? "", { animation: false as const, maintainAspectRatio: false }];
  Chart.defaults.color = getComputedStyle(canvas).color;
  Chart.defaults.set("scale", { grid: { color: "#8883" } });
  if (!isTime(type) && !isNumeric(type)) {
    const rows = answer.rows.slice(0, MAX_BARS);
    const datasets = seriesOf(answer).map(({ label, index }) => ({
      label,
      data: rows.map((row) => numberAt(row, index)),
    }));
    const text = `The first ${MAX_BARS} rows`;
    const options = { ...common, scales: { x: { title: { display: rows.length < answer.rows.length, text } } } };
    return new Chart(canvas, { type: "bar", data: { labels: rows.map((row) => row[0] ?? "NULL"), datasets }, options });
  }
  const placed = answer.rows.map((row) => ({ row, x: isTime(type) ? timeOf(row[0] ?? "") : numberAt(row, 0) }));
  const points = placed.filter(({ x }) => Number.isFinite(x)).sort((one, other) => one.x - other.x);
  const datasets = seriesOf(answer).map(({ label, index }) => ({
    label,
    data: points.map(({ row, x }) => ({ x, y: numberAt(row, index) })),
    pointRadius: points.length > 100 ? 0 : 2,
    borderWidth: 2,
  }));
  const label = (x: string | number) =>
    isTime(type)
      ? new Date(x)
          .toISOString()
          .slice(0, type.includes("DateTime") ? 19 : 10)
          .replace("T", " ")
      : x;
  return new Chart(canvas, {
    type: "line",
    data: { datasets },
    options: {
      ...common,
      interaction: { mode: "index", intersect: false },
      scales: {
        x: { type: "linear", bounds: "data", ticks: { callback: label, maxRotation: 0, includeBounds: false } },
      },
      plugins: { tooltip: { callbacks: { title: ([item]) => points[item?.dataIndex ?? 0]?.row[0] ?? "" } } },
    },
  });
}

export function ResultChart({ answer }: { answer: Answer }): JSX.Element {
  const canvas = useRef<HTMLCanvasElement>(null);
  useEffect(() => {
    const chart = canvas.current && draw(canvas.current, answer);
    return () => chart?.destroy();
  }, [answer]);
  return (
    <div class="chart">
      <canvas ref={canvas} />
    </div>
  );
}
