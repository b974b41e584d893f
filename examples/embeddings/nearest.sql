-- The three questions that are closest in meaning to question 1.
select other.id, other.text, round(1 - cosine_distance(other.int8, asked.int8), 2) as similarity
from questions other, questions asked
where asked.id = 1 and other.id <> asked.id
order by similarity desc
limit 3;
