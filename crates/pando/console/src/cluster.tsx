// The cluster page: system.cluster_health, drawn as shards of replicas.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { bytes, count, counted, duration, type Figure } from "./format";
import { ask, type Login, messageOf } from "./server";

const REFRESH_MILLISECONDS = 2000;

type Figures = "uptime" | "replicated_tables" | "led_tables" | "rows" | "bytes" | "parts" | "free_bytes" | "lag";
type Backlog = "queue_size" | "merges" | "mutations" | "spooled_inserts" | "pending_ddl";

interface Member extends Record<Figures | Backlog, Figure> {
  cluster: string;
  shard_num: number;
  address: string;
  name: string;
  is_local: number;
  answers: number;
  is_healthy: number;
  version: string;
  work: string[];
  problems: { cause: string; remedy: string }[];
}

const BACKLOG: [Backlog, string][] = [
  ["queue_size", "Queue"],
  ["merges", "Merges"],
  ["mutations", "Mutations"],
  ["spooled_inserts", "Spooled"],
  ["pending_ddl", "DDL"],
];

function Replica({ member }: { member: Member }): JSX.Element {
  const state = member.is_healthy ? "healthy" : member.answers ? "unhealthy" : "down";
  const figure = (label: string, value: Figure, text: string) => (
    <div key={label} class={Number(value) > 0 ? "" : "quiet"}>
      <dt>{label}</dt>
      <dd>{text}</dd>
    </div>
  );
  return (
    <article class={`replica ${state}`} aria-label={member.address}>
      <h3>
        {member.name || member.address} <span class="badge state">{state}</span>
        {Number(member.led_tables) > 0 && (
          <span class="badge leader">
            leads {member.led_tables} of {counted(member.replicated_tables, "table")}
          </span>
        )}
      </h3>
      {member.answers > 0 && (
        <>
          <p class="quiet">
            {member.address}
            {member.is_local ? " (this node)" : ""} · {member.version} · up {duration(member.uptime)}
          </p>
          <p>
            {counted(member.rows, "row")} in {counted(member.parts, "part")} · {bytes(member.bytes)} ·{" "}
            {bytes(member.free_bytes)} free
          </p>
          <dl>
            {figure("Lag", member.lag, duration(member.lag))}
            {BACKLOG.map(([name, label]) => figure(label, member[name], count(member[name])))}
          </dl>
        </>
      )}
      {member.work.map((line) => (
        <p key={line} class="work">
          {line}
        </p>
      ))}
      {member.problems.map(({ cause, remedy }) => (
        <div key={cause} class="problem">
          <p>{cause}</p>
          <p>
            <strong>What to do:</strong> {remedy}
          </p>
        </div>
      ))}
    </article>
  );
}

/** Replicas hold the same rows, so a shard has what its fullest replica has. */
const sizeOf = (shard: Member[], figure: "rows" | "bytes") => Math.max(...shard.map((it) => Number(it[figure])));

function Shard({ members, largest }: { members: Member[]; largest: number }): JSX.Element {
  const [rows, size] = [sizeOf(members, "rows"), sizeOf(members, "bytes")];
  return (
    <section class="shard">
      <h2>Shard {members[0]?.shard_num}</h2>
      <p>{members.some((it) => it.answers) ? `${counted(rows, "row")} · ${bytes(size)}` : "Size unknown"}</p>
      <progress value={size} max={largest || 1} aria-label="Size beside the largest shard" />
      {members.map((member) => (
        <Replica key={member.address} member={member} />
      ))}
    </section>
  );
}

export function ClusterPage({ login }: { login: Login }): JSX.Element {
  const [members, setMembers] = useState<Member[]>([]);
  const [error, setError] = useState("");
  const [chosen, setChosen] = useState<string>();
  useEffect(() => {
    let isShown = true;
    const refresh = async () => {
      while (isShown) {
        try {
          setMembers(await ask(login, "SELECT * FROM system.cluster_health ORDER BY cluster, shard_num, replica_num"));
          setError("");
        } catch (cause) {
          setError(messageOf(cause));
        }
        await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
      }
    };
    refresh();
    return () => {
      isShown = false;
    };
  }, [login]);

  const clusters = Map.groupBy(members, (member) => member.cluster);
  const largestFirst = [...clusters].sort(([, one], [, other]) => other.length - one.length);
  const name = chosen ?? largestFirst[0]?.[0] ?? "";
  const shards = [...Map.groupBy(clusters.get(name) ?? [], (member) => member.shard_num).values()];
  const largest = Math.max(...shards.map((shard) => sizeOf(shard, "bytes")));
  const unwell = new Set(members.filter((member) => !member.is_healthy).map((member) => member.address)).size;
  return (
    <main class="cluster">
      {error && <p role="alert">This node does not answer, so the page is out of date. Open another node's. {error}</p>}
      <div class="bar">
        <select aria-label="Cluster" value={name} onChange={(event) => setChosen(event.currentTarget.value)}>
          {[...clusters].map(([cluster, all]) => (
            <option key={cluster} value={cluster}>
              {cluster || "This node alone"}
              {all.every((member) => member.is_healthy) ? "" : " (unhealthy)"}
            </option>
          ))}
        </select>
        {members.length > 0 && !error && (
          <output class={unwell ? "unhealthy" : "healthy"}>
            {unwell ? `${counted(unwell, "node")} ${unwell > 1 ? "need" : "needs"} attention` : "Everything is healthy"}
          </output>
        )}
      </div>
      <div class={error ? "shards quiet" : "shards"}>
        {shards.map((shard) => (
          <Shard key={shard[0]?.shard_num} members={shard} largest={largest} />
        ))}
      </div>
    </main>
  );
}
