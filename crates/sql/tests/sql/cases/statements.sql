select 1, -1, - 1.5, 1e100, 0x10, 1_000, .5, inf, -inf, nan, 18446744073709551616, -9223372036854775808, null, true
select 'it''s\n\xFF', x'4142', b'1000001', $q$a'b$q$, `a b`, "select", 2019_sales /* a /* b */ */ -- c
select a + b * c - d, (a + b) * c, a - (b - c), -a * b, -(1), - -a, a div b, a mod b, a || b || c, not a = b and c or d
select a is null, a is not null, a between 1 and 2, a not between b and c, a ? b : c ? d : e, a <=> b, a regexp 'x'
select a in (1), a in (1, 2), a not in t, a global in db.t, a global not in (select 1), (a, b) in ((1, 2), (3, 4))
select a like 'x', a not ilike 'y', a = any (select 1), a > all (select 1), exists (select 1), not exists (select 1)
select [1, [2]][1], (1, 2).1.2, t.a.b, f(x).name, (1,), (), 1.5::Decimal(3, 1), a::String, cast(a as int), cast(a, 'Date')
select case when a then 1 else 2 end, case a when 1 then 2 end, interval 1 day, interval '2 hours', interval, date '2020-01-01'
select extract(year from d), extract(s, 'x'), substring(s from 1 for 2), trim(both 'x' from s), position('a' in s)
select dateAdd(day, 1, d), date_diff(hour, a, b), arrayMap(x -> x + 1, a), arrayMap((x, y) -> x, a, b), (1 as one) + one two
select count(*), count(distinct a), quantile(0.9)(a), sum(a) filter (where b), any(a) respect nulls, {p:Array(UInt8)}
select * except (a, b) replace (c + 1 as c), t.*, columns('^x') apply (sum), * except a from t
select sum(a) over (partition by b order by c desc rows between 1 preceding and unbounded following), rank() over w from t window w as (order by a) qualify a > 1
with 1 as one, q as (select 2) select distinct one from q as x final sample 1 / 10 offset 1 / 2 prewhere a where b
select a from t group by a with rollup with totals having a order by a desc nulls first collate 'en' limit 2 by a limit 1, 2 with ties
select a from t group by grouping sets ((a, b), a, ()) order by all offset 1 rows fetch first 2 rows only
select distinct on (a) top 3 b from t group by cube(a, b) order by a with fill from 1 to 9 step 2 interpolate (b as b + 1)
select 1 from a, b global any left outer join c using x left semi join d on d.x = a.x asof join e using (x, y) cross join f
select 1 from numbers(10) n left array join a as b, c inner join (select 1) as s on 1 group by all settings a = 1, b = 'x' format JSON settings c = true
select 1 union all select 2 union all select 3 intersect select 4 except (select 5 union distinct select 6)
select ((select 1) union all (select 2)), ((select 1) + 1) from view(select 1)
from t select a;
explain pipeline header = 1 select 1
insert into table db.t (a, n.b) settings x = 1 format CSV
insert into function remote('host', db, t) select * from t
insert into t (select 1)
create database if not exists db on cluster '{cluster}' engine = Atomic comment 'x'
create table if not exists db.t on cluster main (a UInt32 default 1 comment 'c' codec(Delta, ZSTD(1)) ttl d + interval 1 day, index String null, m materialized a, n Nested(x Int8, y String), index i (a, m) type set(10) granularity 2, primary key a,) engine = ReplicatedMergeTree('/p', '{replica}') order by (a, m) partition by toYYYYMM(d) sample by a ttl d + 1 delete where a, d + 2 settings index_granularity = 8 comment 'table'
create table t_all on cluster main as t engine = Distributed(main, default, t, rand())
create or replace table t engine MergeTree order by a as select 1 as a
create table t engine = Memory empty as select 1
create temporary table t (a Int8)
create table t as numbers(3)
create view v as select * from t comment 'view'
create materialized view v to db.t as select 1
create materialized view v engine = SummingMergeTree order by a populate as select a from t
create index i on t (a) type minmax
drop index if exists i on t
drop table if exists a, db.b on cluster main sync
drop database db
truncate t
detach table t permanently
attach table if not exists t
rename table a to b, c to d on cluster main
rename database a to b
exchange tables a and b
alter table t on cluster main add column if not exists a Int8 default 1 after b, drop column c, rename column d to e
alter table t modify column a String first, modify column b remove ttl, comment column c 'x', clear column d in partition 1, materialize column e
alter table t add index i a type minmax, drop index j, materialize index k in partition id 'all', modify order by (a, b)
alter table t modify ttl d + 1, d + 2, modify setting a = 1, b = 2, modify comment 'x', materialize ttl, remove ttl
alter table t reset setting a, b
alter table v modify query select 1
alter table t delete where id = 1, update a = b, c = 1 in partition 201905 where 1 settings mutations_sync = 0
delete from t in partition (1, 'a') where id in (select 1)
update t set a = 1 where b
alter table t drop partition 1, detach part 'p', attach partition all, attach partition 1 from u, replace partition 1 from u, move partition 1 to table u, drop detached part 'p'
optimize table t on cluster main partition tuple() final deduplicate by a, b
check table t
kill mutation where table = 't' sync
system stop merges
system start distributed sends on cluster main db.t
system sync replica t
system restart replicas
system restore replica t on cluster main
system drop replica 'ch5' from zkpath '/p'
system flush distributed t
system drop mark cache
system reload config
show tables from db not like 'x%' limit 1
show create table t format TSVRaw
show changed settings ilike '%a%'
describe (select 1)
exists t
use db
set a = 1, b = 'x', c = -0.5, d = default
backup table t as db.u, database a as b except tables x, a.y, view v on cluster main to File('it''s') settings structure_only = 1
restore all from File('b')
create table t (a UInt8, e String ephemeral, f String ephemeral 'x', constraint c check a > 0, projection p (select a order by (a, e))) engine = MergeTree order by a
alter table t add constraint if not exists c assume a < 9, drop constraint d, add projection p (select sum(a) group by b) first, materialize projection p in partition 1, drop projection if exists q
insert into t select a + 1 from input('a UInt8') format CSV
create table t engine = Memory empty as other
