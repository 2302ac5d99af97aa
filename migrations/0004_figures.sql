-- Projections of usage and of tasks' metrics, and the views on them.
-- The transaction that adds these tables also fills them from the log.

-- A row for each response that reported any of these, by its event.
CREATE TABLE calls (
    run TEXT NOT NULL,
    seq INTEGER NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cached_tokens INTEGER,
    reasoning_tokens INTEGER,
    latency_ms INTEGER,
    PRIMARY KEY (run, seq)
) WITHOUT ROWID;

-- A row for each run that has a report.
CREATE TABLE usage (
    run TEXT PRIMARY KEY,
    totals TEXT NOT NULL,
    digest BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE metrics (
    run TEXT NOT NULL,
    metric TEXT NOT NULL,
    graded_by TEXT,
    figures TEXT NOT NULL,
    PRIMARY KEY (run, metric)
) WITHOUT ROWID;

CREATE TABLE scores (
    run TEXT NOT NULL,
    trial TEXT NOT NULL,
    metric TEXT NOT NULL,
    value REAL,
    PRIMARY KEY (run, trial, metric)
) WITHOUT ROWID;

DROP VIEW IF EXISTS report_runs;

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
    1.0 * json_extract(coalesce(m.figures, r.headline), '$.interval[0]') AS interval_low,
    1.0 * json_extract(coalesce(m.figures, r.headline), '$.interval[1]') AS interval_high,
    json_extract(r.headline, '$.metric') AS metric,
    1.0 * json_extract(coalesce(m.figures, r.headline), '$.value') AS value,
    json_extract(s.definition, '$[0].grades.run') AS grades,
    json_extract(u.totals, '$.input_tokens.total') AS input_tokens,
    json_extract(u.totals, '$.output_tokens.total') AS output_tokens,
    min(
        json_extract(u.totals, '$.input_tokens.reported'),
        json_extract(u.totals, '$.output_tokens.reported')
    ) AS responses_with_tokens,
    json_extract(u.totals, '$.latency_ms.median') AS median_latency_ms,
    json_extract(u.totals, '$.latency_ms.p95') AS p95_latency_ms,
    1.0 * json_extract(p.content, '$.input') AS input_price,
    1.0 * json_extract(p.content, '$.output') AS output_price,
    CASE WHEN coalesce(
        json_extract(u.totals, '$.input_tokens.total'),
        json_extract(u.totals, '$.output_tokens.total')
    ) NOT NULL THEN (
        1.0 * json_extract(p.content, '$.input')
            * coalesce(json_extract(u.totals, '$.input_tokens.total'), 0)
        + 1.0 * json_extract(p.content, '$.output')
            * coalesce(json_extract(u.totals, '$.output_tokens.total'), 0)
    ) / 1e6 END AS cost
FROM runs AS r
JOIN suites AS s ON s.id = r.suite
LEFT JOIN metrics AS m ON m.run = r.name AND m.metric = json_extract(r.headline, '$.metric')
LEFT JOIN usage AS u ON u.run = r.name
LEFT JOIN remarks AS p ON p.seq = (
    SELECT max(seq) FROM remarks
    WHERE run = r.name
        AND type = 'run.annotated'
        AND json_extract(data, '$.kind') = 'token_prices'
        AND json_type(content, '$.input') IN ('integer', 'real')
        AND json_type(content, '$.output') IN ('integer', 'real')
        AND json_extract(content, '$.input') BETWEEN 0 AND 1e9
        AND json_extract(content, '$.output') BETWEEN 0 AND 1e9
);

DROP VIEW IF EXISTS report_trials;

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
    CASE WHEN r.report_seq NOT NULL THEN coalesce(v.value, 1.0 * json_extract(t.finding, '$.score'))
    END AS score,
    CASE
        WHEN r.report_seq IS NULL THEN NULL
        WHEN s.protocol = 'decision' THEN t.status IS 'valid'
            AND json_extract(t.finding, '$.decision') IS json_extract(c.reference, '$')
        WHEN s.protocol = 'graded' AND json_type(r.headline, '$.agreements') IS NULL THEN NULL
        WHEN s.protocol = 'graded' THEN t.status IS 'valid'
            AND json_extract(t.finding, '$.passed') IS 1
        WHEN m.run IS NULL THEN NULL
        WHEN t.status IS NOT 'valid' THEN 0
        WHEN json_extract(m.figures, '$.value') NOT NULL
            THEN v.value IS json_extract(m.figures, '$.scale[1]')
    END AS agrees,
    coalesce(json_array_length(t.attempts), 0) AS attempts,
    t.response_seq AS seq,
    t.via,
    u.input_tokens,
    u.output_tokens,
    u.cached_tokens,
    u.reasoning_tokens,
    u.latency_ms
FROM runs AS r
JOIN suites AS s ON s.id = r.suite
JOIN trials AS t ON t.run = r.seq
JOIN cases AS c ON c.suite = s.seq AND c.position = t.position
LEFT JOIN calls AS u ON u.run = r.name AND u.seq = t.response_seq
LEFT JOIN metrics AS m ON m.run = r.name AND m.metric = json_extract(r.headline, '$.metric')
LEFT JOIN scores AS v ON v.run = m.run AND v.trial = t.id AND v.metric = m.metric
WHERE NOT t.dormant;

CREATE VIEW report_usage AS
SELECT
    r.name AS run,
    figure.key AS figure,
    r.valid + r.invalid AS responses,
    json_extract(figure.value, '$.reported') AS reported,
    json_extract(figure.value, '$.total') AS total,
    json_extract(figure.value, '$.median') AS median,
    json_extract(figure.value, '$.p95') AS p95
FROM runs AS r
JOIN usage AS u ON u.run = r.name
JOIN json_each(u.totals) AS figure;

CREATE VIEW report_metrics AS
SELECT
    m.run,
    m.metric,
    m.metric = json_extract(r.headline, '$.metric') AS is_headline,
    json_extract(m.figures, '$.kind') AS kind,
    json_extract(m.figures, '$.checked') AS checked,
    1.0 * json_extract(m.figures, '$.scale[0]') AS worst,
    1.0 * json_extract(m.figures, '$.scale[1]') AS best,
    1.0 * json_extract(m.figures, '$.value') AS value,
    1.0 * json_extract(m.figures, '$.interval[0]') AS interval_low,
    1.0 * json_extract(m.figures, '$.interval[1]') AS interval_high,
    1.0 * json_extract(m.figures, '$.over_valid') AS over_valid,
    1.0 * json_extract(m.figures, '$.with_retried_as_worst') AS with_retried_as_worst,
    json_extract(m.figures, '$.ungraded') AS ungraded,
    json_extract(m.figures, '$.pass_at') AS pass_at,
    m.graded_by
FROM metrics AS m
JOIN runs AS r ON r.name = m.run
UNION ALL
-- An adopted run's score, of which only the headline is at hand.
SELECT
    r.name,
    m.key,
    m.key IS json_extract(r.headline, '$.metric'),
    'harness',
    json_extract(m.value, '$.checked'),
    NULL,
    NULL,
    1.0 * json_extract(m.value, '$.value'),
    1.0 * json_extract(m.value, '$.interval[0]'),
    1.0 * json_extract(m.value, '$.interval[1]'),
    NULL,
    NULL,
    NULL,
    '{}',
    NULL
FROM runs AS r
JOIN json_each(r.headline, '$.metrics') AS m
WHERE json_extract(r.plan, '$.protocol') = 'graded';

-- `value` counts a trial without a score as the worst, so its mean is the metric's value.
CREATE VIEW report_scores AS
SELECT
    t.run,
    t.trial,
    t.case_id,
    t.repetition,
    t.status,
    m.metric,
    v.value AS score,
    CASE WHEN m.value NOT NULL THEN coalesce(v.value, m.worst) END AS value
FROM report_metrics AS m
JOIN report_trials AS t ON t.run = m.run
LEFT JOIN scores AS v ON v.run = m.run AND v.trial = t.trial AND v.metric = m.metric
WHERE m.worst NOT NULL;
