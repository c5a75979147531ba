"""One process's part in a training job."""

import math
from collections.abc import Callable
from dataclasses import replace

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.training import presets
from tokext_assets.training.changes import save_changes
from tokext_assets.training.eagerness import raise_new_logits
from tokext_assets.training.examples import Batch, Spelling
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.loop import Trainer
from tokext_assets.training.losses import Objective
from tokext_assets.training.mixture import TARGET, DataMixture, passes
from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.preparation import Prepared
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.states import Progress, started
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.training.validation import Validator


class Worker:
    def __init__(
        self, job: TrainingJob, process_group: ProcessGroup, on_saved: Callable[[Progress], None] = lambda _: None
    ) -> None:
        self.job, self.process_group, settings, plan = job, process_group, job.settings, job.plan
        self.prepared = prepared = Prepared.unpacked(started(job.work))
        preset = presets.of_adapt(settings, job.most_tokens, job.planned_tokens, prepared.conversations_share)
        streams = {
            name: TokenStream(documents, plan.extended.files.start_ids, prepared.length)
            for name, documents in prepared.documents.items()
        }
        self.mixture = DataMixture(preset, plan, prepared.length, settings.seed, streams, prepared.conversations)
        # Under FSDP no device need hold the whole model: each takes its shards from main memory.
        lm = job.base.load(
            settings.model_copy(update={"device": "cpu" if process_group.shards else process_group.device})
        )
        start, documents, self._spelling = prepared.embeddings, prepared.documents[TARGET], Spelling(plan)
        if job.is_control:
            kept = {i: i for i in range(min(len(plan.base.tokens), len(lm.head.weight)))}
            plan = ResizePlan(plan.base, plan.base, kept, len(lm.head.weight), "add")
            start = replace(start, inputs=start.inputs[:0], outputs=start.outputs[:0], features=start.features[:0])
            documents = [self._spelling.of(ids)[0] for ids in documents[:: 1 + len(documents) // 1000] if len(ids)]
        self.model = ExtendedModel(lm, plan, start, settings, process_group.shards)
        self.objective = Objective(self.model, preset, documents)
        validator = Validator(job, self.model, prepared.items, prepared.prompts, process_group)
        self.trainer = Trainer(
            self.objective, self.batches, job.work, process_group, validator, on_saved, job.control_steps
        )
        self._tokens_at_once = process_group.agreed(settings.micro_batch_tokens or lm.tokens_to_train())

    def run(self) -> None:
        job, model, progress = self.job, self.model, self.trainer.run()
        # A tied embedding would change as an input too.
        if job.settings.imitate and len(model.embeddings.input_step) and progress.best.step:
            context, stream = progress.best.ratios[TARGET].get("context"), self.mixture.samplers[TARGET].stream
            ratio = (context.high if context else None) or math.inf
            progress.new_token_bias = raise_new_logits(model, stream, job.thresholds.max_prediction_ratio, ratio)
            if self.process_group.rank == 0:
                progress.write(job.work)
        save_changes(self.model, self.job.work, writes=self.process_group.rank == 0)

    def batches(self, step: int) -> list[Batch]:
        examples = self.mixture.examples(step, self.process_group)
        batches = passes(examples, self._tokens_at_once, self.model.packable, self.process_group)
        if not self.job.is_control:
            return batches
        spelled, limit = self._spelling.for_the_base, self.model.context_length
        return [replace(batch, examples=[spelled(each).cut(limit) for each in batch.examples]) for batch in batches]
