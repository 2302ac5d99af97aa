-- Views for reporting tools. The manual promises their columns, unlike those of any table.
-- They use only what SQLite 3.38 has built in, so any client can read them.

CREATE VIEW report_runs AS
SELECT
    r.name AS run,
    r.state,
    r.retracted,
    json_extract(r.plan, '$.retrospective') AS retrospective,
    json_extract(r.plan, '$.derived_from') AS derived_from,
    s.protocol,
    s.name AS suite,
    s.version AS suite_version,
    s.id AS suite_id,
    json_extract(r.plan, '$.terms.split') AS split,
    json_extract(r.plan, '$.terms.candidate') AS candidate,
    json_extract(r.plan, '$.repetitions') AS repetitions,
    json_extract(r.plan, '$.time') AS frozen_at,
    r.planned AS planned_trials,
    r.valid,
    r.invalid,
    r.planned - r.valid - r.invalid AS missing,
    r.rejections + r.later_rejections AS rejections,
    json_extract(r.headline, '$.agreements') AS agreements,
    1.0 * json_extract(r.headline, '$.agreement_over_planned_trials')
        AS agreement_over_planned_trials,
    1.0 * json_extract(r.headline, '$.interval[0]') AS interval_low,
    1.0 * json_extract(r.headline, '$.interval[1]') AS interval_high
FROM runs AS r
JOIN suites AS s ON s.id = r.suite;

-- Until a run has a report, nothing here depends on a reference.
CREATE VIEW report_trials AS
SELECT
    r.name AS run,
    r.state AS run_state,
    t.id AS trial,
    c.id AS case_id,
    t.repetition,
    c.case_group,
    c.split,
    c.tags,
    coalesce(t.status, 'missing') AS status,
    (
        SELECT group_concat(code, ' ') FROM (
            SELECT DISTINCT json_extract(value, '$.code') AS code
            FROM json_each(t.finding, '$.problems')
        )
    ) AS problems,
    CASE
        WHEN t.status NOT NULL OR r.state = 'open' THEN NULL
        WHEN t.attempts IS NULL THEN 'not_started'
        WHEN json_extract(t.attempts, '$[#-1][4]') IN ('rate_limited', 'unauthorized')
            THEN 'provider_error'
        ELSE coalesce(json_extract(t.attempts, '$[#-1][4]'), 'interrupted')
    END AS cause,
    CASE WHEN r.report_seq NOT NULL AND s.protocol = 'decision'
        THEN json_extract(c.reference, '$')
    END AS reference,
    CASE WHEN r.report_seq NOT NULL THEN json_extract(t.finding, '$.decision') END AS decision,
    CASE WHEN r.report_seq NOT NULL THEN 1.0 * json_extract(t.finding, '$.score') END AS score,
    CASE
        WHEN r.report_seq IS NULL THEN NULL
        WHEN s.protocol = 'decision' THEN t.status IS 'valid'
            AND json_extract(t.finding, '$.decision') IS json_extract(c.reference, '$')
        WHEN s.protocol = 'graded' THEN t.status IS 'valid'
            AND json_extract(t.finding, '$.passed') IS 1
    END AS agrees,
    coalesce(json_array_length(t.attempts), 0) AS attempts,
    t.response_seq AS seq,
    t.via
FROM runs AS r
JOIN suites AS s ON s.id = r.suite
JOIN trials AS t ON t.run = r.seq
JOIN cases AS c ON c.suite = s.seq AND c.position = t.position
WHERE NOT t.dormant;

-- Every cell is there, also an empty one.
CREATE VIEW report_matrix AS
SELECT run, reference, decision, sum(trials) AS trials
FROM (
    SELECT
        run,
        reference,
        CASE status WHEN 'valid' THEN decision ELSE status END AS decision,
        1 AS trials
    FROM report_trials
    WHERE reference NOT NULL
    UNION ALL
    SELECT r.name, label.value, outcome.value, 0
    FROM runs AS r
    JOIN suites AS s ON s.id = r.suite
    JOIN json_each(s.definition, '$[0].labels') AS label
    JOIN json_each(
        json_insert(json_extract(s.definition, '$[0].labels'), '$[#]', 'invalid', '$[#]', 'missing')
    ) AS outcome
    WHERE r.report_seq NOT NULL AND s.protocol = 'decision'
)
GROUP BY run, reference, decision;

CREATE VIEW report_events AS
SELECT
    seq,
    json_extract(body, '$.time') AS time,
    type,
    run,
    json_extract(body, '$.data.trial') AS trial,
    json_extract(body, '$.actor') AS actor,
    lower(hex(substr(subtrees, 1, 32))) AS hash,
    json_extract(body, '$.data') AS data
FROM events;
