select "rulesetPath", count(*) as n, avg(duration) as d from t group by "rulesetPath" order by n desc, "rulesetPath" limit 10;
select id, duration from t order by duration desc, id limit 10;
select count(*) as n from t where array_has(trace.task.names, 'loan.bemvol.jampol.wadel');
select data.field0 as f, sum(data.field4) as s from t where duration > 2000 group by f order by f;
select data.field1 as f, count(*) as n from t group by f order by n desc, f limit 10;
