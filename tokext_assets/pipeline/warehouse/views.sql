-- One row for each checkpoint and each base that it was judged against, from its newest result of each kind.
create or replace view checkpoints as
with results as not materialized (
    select
        lineage.*,
        figures.* exclude (result_id),
        judgements.* exclude (language, result_id),
        case when stage = 'gguf' then precision end as quantisation
    from lineage
    join warehouse_figures as figures using (result_id)
    left join warehouse_judgements as judgements using (language, result_id)
    where family is not null
),
newest as not materialized (
    select * from results
    qualify result_id = max(result_id) over (
        partition by language, recipe, stage, label, quantisation, tokenizer_fingerprint, checkpoint_fingerprint,
            base_fingerprint, family
    )
),
-- Not materialized, so that a query for one language reads only that one's rows.
models as not materialized (
    select
        language, recipe, stage, label, quantisation, tokenizer_fingerprint, checkpoint_fingerprint, base_fingerprint,
        arg_max(columns(* exclude (
            language, recipe, stage, label, quantisation, tokenizer_fingerprint, checkpoint_fingerprint,
            base_fingerprint, precision
        )), result_id),
        max(precision) filter (family = 'serving') as timed_precision
    from newest
    group by all
),
-- Tokens are counted once for a tokenizer, and a timing is stored with the checkpoint that its GGUF was made from.
completed as (
    select
        own.* replace (
            if(own.stage = 'control', 0, coalesce(own.tokens_saved, source.tokens_saved, counted.tokens_saved))
                as tokens_saved,
            if(own.stage = 'control', 1, coalesce(own.cost_per_token, source.cost_per_token)) as cost_per_token,
            if(own.quantisation = source.timed_precision, source.speedup, own.speedup) as speedup,
            if(own.quantisation = source.timed_precision, source.speedup_low, own.speedup_low) as speedup_low,
            if(own.quantisation = source.timed_precision, source.speedup_high, own.speedup_high) as speedup_high,
            if(own.quantisation = source.timed_precision, source.timed_precision, own.timed_precision) as timed_precision
        )
    from models as own
    left join models as counted
        on (counted.language, counted.recipe, counted.tokenizer_fingerprint, counted.base_tokenizer)
            = (own.language, own.recipe, own.tokenizer_fingerprint, own.base_tokenizer)
        and counted.stage = 'tokenizer'
    left join models as source
        on (source.language, source.recipe, source.checkpoint_fingerprint, source.base_fingerprint)
            = (own.language, own.recipe, own.checkpoint_fingerprint, own.base_fingerprint)
        and own.stage = 'gguf' and source.stage in ('resized', 'adapted')
)
select
    language, recipe, stage, coalesce(label, quantisation) as label, base_model,
    tokens_saved, bpb, base_bpb, bpb_vs_base, reference_bpb_vs_base,
    reading_score, writing_score, passage_score, copy_score, long_score, tools_score, weakest_task, weakest_task_kept,
    speedup, speedup_low, speedup_high, timed_precision,
    coalesce(writing_gain, 1 / (1 - tokens_saved)) / cost_per_token as estimated_speedup,
    verdict, readiness, readiness_reason,
    coalesce(is_recommended, false) as is_recommended,
    verdict is not null as is_latest,
    verdict is null or stale_reason is not null as is_stale,
    case when verdict is null then 'its arm has built another since' else stale_reason end as stale_reason,
    corpus_source, corpus_fingerprint, tokenizer_fingerprint, checkpoint_fingerprint, base_fingerprint,
    trained_on_fingerprint, result_id, run_id, created_at
from completed
where stage != 'tokenizer' or verdict is not null;

-- Each figure of each model, on its newest base and on the one before.
create or replace view base_changes as
with models as (
    select
        language, recipe, stage, label, result_id, base_fingerprint, checkpoints as model,
        arg_max(base_fingerprint, result_id) over (partition by language, recipe, stage, label) as newest_base
    from checkpoints
    where stage != 'tokenizer'
),
pairs as (
    select
        language, recipe, stage, label,
        arg_max(model, result_id) as newest,
        arg_max(model, result_id) filter (base_fingerprint != newest_base) as earlier
    from models
    group by all
    having earlier is not null
)
select * from (
    select
        language, recipe, stage, label,
        unnest([{figures}], recursive := true),
        earlier.checkpoint_fingerprint = newest.checkpoint_fingerprint as same_weights,
        newest.readiness as readiness,
        earlier.base_model as base_before, newest.base_model as base_after,
        earlier.base_fingerprint as base_fingerprint_before, newest.base_fingerprint as base_fingerprint_after,
        newest.created_at as created_at
    from pairs
)
where before is not null or after is not null;
