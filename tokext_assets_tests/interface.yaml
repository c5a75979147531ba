# What programs may rely on. Add to it; never remove from it, and never reorder arguments.
python: >-
  Tokenizer UserError VerificationError compare dagster_definitions eval_init evaluate export extend from_pretrained
  init_embeddings query run score status tokenize write_metadata
members of Tokenizer: >-
  apply_chat_template bos_id chat_template cls_id detokenize eod eos_id library mask_id pad_id path sep_id tokenize
  unk_id vocab_size
arguments of compare: language project
arguments of dagster_definitions: project prefix corpora export gpu_pool
arguments of eval_init: keys
arguments of evaluate: keys
arguments of export: language folder method tensor_parallel stale project stage format quantize force
arguments of extend: keys
arguments of from_pretrained: tokenizer_path metadata_path options
arguments of init_embeddings: keys
arguments of query: sql project
arguments of run: >-
  language method until dry_run profile project base_model corpus reference_corpus extension_size pretokenizer init keys
arguments of score: language checkpoint method label project
arguments of status: language project
arguments of tokenize: text
arguments of write_metadata: tokenizer_path tokenizer_library chat_template tokenizer_class metadata_path overwrite
arguments of detokenize: ids
arguments of apply_chat_template: conversation chat_template tokenize add_generation_prompt variables
tokext demo: overrides
tokext init: folder --samples
tokext run: arguments --method --until --dry-run --profile --force --stage
tokext ui: --port
tokext status: languages --json
tokext gc: --dry-run --json --trained
tokext compare: language --json --html --check --method --history --check-ready --label
tokext score: language checkpoint --method --label
tokext export: language folder --method --tensor-parallel --stale --stage --format --quantize --force
tokext tokenize: language folder --method overrides
tokext sql: query --json
tokext extend: overrides --config -c --dry-run -d
tokext init-embeddings: overrides --config -c --dry-run -d
tokext evaluate: overrides --config -c --dry-run -d
tokext eval-init: overrides --config -c --dry-run -d
tokext inspect: tokenizer text overrides --language --json
keys of extend: >-
  tokenizer_metadata tokenizer_options method extension_size vocab_size protect prune_untrained use_reserved tokens
  special_tokens whole_words
  min_documents row_cost runtime pretokenizer target_only script_normalizer remove_script max_words
  corpus_fractions corpus corpora reference_corpus trust_remote_code dask model_id language heldout_corpus batch_size
  output_dir
keys of extend.protect: >-
  path glob format text_field hf_dataset hf_name hf_split hf_data_dir hf_data_files hf_revision streaming hf_config
keys of extend.corpus: >-
  path glob format text_field hf_dataset hf_name hf_split hf_data_dir hf_data_files hf_revision streaming sources
  samples max_doc_chars min_frequency diversify heldout_fraction heldout_docs as_typed min_script_share keep_copy
  hf_config
keys of extend.dask: scheduler workers
keys of extend.heldout_corpus: >-
  path glob format text_field hf_dataset hf_name hf_split hf_data_dir hf_data_files hf_revision streaming skip_docs
  num_docs hf_config
keys of init-embeddings: >-
  dtype device method baseline subword focus calibrated refine distill untie pad_to_multiple_of hard_links seed corpus
  corpora reference_corpus trust_remote_code dask base_model extended_tokenizer output_dir language arm
keys of init-embeddings.baseline: num_samples mode norm_correction
keys of init-embeddings.subword: >-
  num_samples input_averaging output_averaging input_norm_correction output_norm_correction input_target_norm
  output_target_norm temperature bert_model gemma_model input_hindi_norm output_hindi_norm
keys of init-embeddings.focus: >-
  num_samples fasttext_model fasttext_url candidate_pool sparsemax_temperature top_contributors
keys of init-embeddings.calibrated: tokens reference_tokens
keys of init-embeddings.refine: tokens minutes
keys of init-embeddings.distill: >-
  tokens minutes next_token_weight hidden_weight distribution_weight echo_share share_rows
keys of evaluate: >-
  tokenizer_metadata tokenizer_options tokenizer label corpus base_tokenizer parallel_corpus batch_size output
  trust_remote_code
keys of eval-init: >-
  dtype device max_length stride windows batch_tokens models base_model data_file text_field hf_dataset hf_config
  hf_split skip_docs corpus max_docs max_tokens allow_token_cap_comparison output_json trust_remote_code
keys of recipe: >-
  method extension_size vocab_size protect prune_untrained use_reserved tokens special_tokens whole_words
  min_documents row_cost
  runtime pretokenizer target_only script_normalizer remove_script max_words corpus_fractions corpus corpora
  reference_corpus trust_remote_code dask base_model device dtype seed aim init adapt bpb abilities gguf serving tokenize
  evaluation_sets thresholds force resources
keys of recipe.aim: dtype device minutes gpus
keys of recipe.init: >-
  dtype device method baseline subword focus calibrated refine distill untie pad_to_multiple_of hard_links seed
keys of recipe.adapt: >-
  dtype device tokens minutes recipe imitate phases embedding_rate backbone_rate edge_layers lora_rank
  distillation_weight hidden_weight replay_weight
  replay_share echo_share chat_share chat_rows chat_length length batch_tokens micro_batch_tokens
  activation_checkpointing parallel processes nodes checks check_texts stop_when_ready control carry_from carry_base
  seed
keys of recipe.bpb: dtype device max_length stride windows batch_tokens max_docs max_bytes
keys of recipe.abilities: >-
  minutes texts prompts_per_task sentence_tokens long_tokens reply_tokens prompts lm_eval_tasks lm_eval_limit
  lm_eval_folder
keys of recipe.gguf: enabled quantize stage
keys of recipe.serving: >-
  dtype device enabled engine texts prompt_tokens written_tokens threads label url served_name base_url base_served_name
keys of recipe.tokenize: enabled whole_corpus add_bos reference_share
keys of recipe.evaluation_sets: >-
  path glob format text_field hf_dataset hf_name hf_split hf_data_dir hf_data_files hf_revision streaming skip_docs
  num_docs language parallel hf_config
keys of recipe.thresholds: >-
  min_token_reduction max_reference_bpb_increase max_unused_new_tokens max_token_increase min_parameters_saved
  max_prediction_ratio max_recall_ratio min_tasks_ratio max_faulty_replies_increase max_language_slips_increase
  min_saving_kept
keys of recipe.resources: gpus memory_gb
keys of language: >-
  name script ranges word_characters normalizer keep_whitespace thresholds fasttext encoder corpus evaluation_sets mix
  script_normalizer scripts
keys of profile: executor url max_concurrent_runs cpu_steps gpu_steps
keys of profile.cpu_steps: cores memory_gb image node_selector tolerations service_account
keys of profile.gpu_steps: cores memory_gb image node_selector tolerations service_account resource
assets: >-
  ability_report adapted_ability_report adapted_bpb_report adapted_checkpoint base_fluency base_tokenizer base_weights
  bpb_report comparison control_ability_report control_bpb_report control_checkpoint corpus exported_model extended_tokenizer
  fertility_report gguf_ability_report gguf_model language overview resized_checkpoint serving_report tokenized_corpus
  verdict warehouse
jobs: >-
  build_arm build_language check_arm check_project compare_language fingerprint_base observe_bases publish_warehouse
  run_arm train_arm try_an_arm
sensors: >-
  base_model_changed refresh_reports sync_partitions start_arms flag_project_mistakes close_dead_runs note_killed_runs
columns of lineage: >-
  result_id kind language recipe stage label base_model corpus_source corpus_fingerprint reference_corpus_fingerprint
  tokenizer_fingerprint checkpoint_fingerprint base_fingerprint trained_on_fingerprint run_id tokext_version created_at
columns of fertility: >-
  language method eval_set fertility bytes_per_token chars_per_token parity vs_base vs_base_low vs_base_high
  new_tokens_used_share docs words tokens bytes requests prompt_tokens completion_tokens prompt_tokens_vs_base
  completion_tokens_vs_base tokens_spliced overlapping_docs eval_language role base_model result_id run_id created_at
  is_latest corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint
  comparison_key
columns of bpb: >-
  language method eval_set bpb loss vs_base vs_base_low vs_base_high num_docs num_tokens num_bytes max_length stride
  windows dtype label text_start eval_language role base_model result_id run_id created_at is_latest corpus_fingerprint
  base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint comparison_key
columns of bpb_documents: language method eval_set result_id nats document tokens bytes
columns of abilities: >-
  language method eval_set context_bpb alone_bpb copy_bpb lookup_bpb alone_ratio context_ratio copy_ratio lookup_ratio
  agreement_share tasks tasks_right replies faulty_replies vs_base vs_base_low vs_base_high dtype label reading_score
  writing_score passage_score copy_score long_score tools_score eval_language role base_model result_id run_id
  created_at is_latest corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint
  comparison_key
columns of adapted_bpb: >-
  language method eval_set bpb loss vs_base vs_base_low vs_base_high num_docs num_tokens num_bytes max_length stride
  windows dtype label text_start eval_language role base_model result_id run_id created_at is_latest corpus_fingerprint
  base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint comparison_key
columns of adapted_bpb_documents: language method eval_set result_id nats document tokens bytes
columns of adapted_abilities: >-
  language method eval_set context_bpb alone_bpb copy_bpb lookup_bpb alone_ratio context_ratio copy_ratio lookup_ratio
  agreement_share tasks tasks_right replies faulty_replies vs_base vs_base_low vs_base_high dtype label reading_score
  writing_score passage_score copy_score long_score tools_score eval_language role base_model result_id run_id
  created_at is_latest corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint
  comparison_key
columns of control_bpb: >-
  language method eval_set bpb loss vs_base vs_base_low vs_base_high num_docs num_tokens num_bytes max_length stride
  windows dtype label text_start eval_language role base_model result_id run_id created_at is_latest corpus_fingerprint
  base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint comparison_key
columns of control_bpb_documents: language method eval_set result_id nats document tokens bytes
columns of control_abilities: >-
  language method eval_set context_bpb alone_bpb copy_bpb lookup_bpb alone_ratio context_ratio copy_ratio lookup_ratio
  agreement_share tasks tasks_right replies faulty_replies vs_base vs_base_low vs_base_high dtype label reading_score
  writing_score passage_score copy_score long_score tools_score eval_language role base_model result_id run_id
  created_at is_latest corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint
  comparison_key
columns of serving: >-
  language method eval_set writing_chars_per_second reading_chars_per_second writing_tokens_per_second
  first_token_seconds request_seconds context_chars memory_bytes new_token_share target_letter_share vs_base vs_base_low
  vs_base_high engine precision device stage timed_on eval_language role base_model result_id run_id created_at
  is_latest corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint
  comparison_key
columns of training: >-
  language method stage step tokens seconds next_token_loss distillation_loss drift_loss replay_loss alone_ratio context_ratio
  copy_ratio lookup_ratio reply_ratio reference_alone_ratio reference_context_ratio reference_copy_ratio
  reference_lookup_ratio reference_reply_ratio tasks_ratio ready base_model result_id run_id created_at
  checkpoint_fingerprint
keys of extend.corpus.sources: >-
  path glob format text_field hf_dataset hf_name hf_split hf_data_dir hf_data_files hf_revision streaming weight
  hf_config
columns of gguf_abilities: >-
  language method eval_set context_bpb alone_bpb copy_bpb lookup_bpb alone_ratio context_ratio copy_ratio lookup_ratio
  agreement_share tasks tasks_right replies faulty_replies vs_base vs_base_low vs_base_high dtype label reading_score
  writing_score passage_score copy_score long_score tools_score eval_language role base_model result_id run_id
  created_at is_latest corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint text_fingerprint
  comparison_key
