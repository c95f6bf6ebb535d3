select
select 1 +
select (1, 2
select 'unclosed
select 1 /* unclosed
select 1; select 2
select 'é' from t wher a
select a from t join u
select 1 'secret'
select cast(1 as Strnig)
select 1 from {t:Identifier}
selec 1
insert into t
create view v
create user ann
alter table t freeze
alter table t modify ttl d to disk 'cold'
system stop moves
