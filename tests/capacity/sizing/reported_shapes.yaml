# Model-written dimensions of the models in the public reports that test_memory_architectures.py compares with.
qwen3.5-27b: &qwen
  {model_type: qwen3_5_text, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 17408, vocab_size: 248320,
   num_attention_heads: 24, num_key_value_heads: 4, linear_num_value_heads: 48, mamba_ssm_dtype: float32}
qwen3.6-35b-a3b:
  {<<: *qwen, model_type: qwen3_5_moe_text, num_hidden_layers: 40, hidden_size: 2048, num_attention_heads: 16,
   num_key_value_heads: 2, linear_num_value_heads: 32, num_experts: 256, num_experts_per_tok: 8,
   moe_intermediate_size: 512, shared_expert_intermediate_size: 512}
nemotron-3-nano:
  {model_type: nemotron_h, hybrid_override_pattern: "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
   hidden_size: 2688, vocab_size: 131072, num_attention_heads: 32, num_key_value_heads: 2, head_dim: 128,
   mamba_num_heads: 64, n_routed_experts: 128, num_experts_per_tok: 6, moe_intermediate_size: 1856,
   moe_shared_expert_intermediate_size: 3712}
gemma-4-31b:
  model_type: gemma4
  text_config:
    {num_hidden_layers: 60, hidden_size: 5376, intermediate_size: 21504, num_attention_heads: 32, sliding_window: 1024,
     num_key_value_heads: 16, num_global_key_value_heads: 4, attention_k_eq_v: true, max_position_embeddings: 262144}
  vision_config: {model_type: gemma4_vision, num_hidden_layers: 27, hidden_size: 1152, intermediate_size: 4304}
glm-5.2-fp8:
  {model_type: glm_moe_dsa, num_hidden_layers: 78, hidden_size: 6144, intermediate_size: 12288, vocab_size: 154880,
   num_attention_heads: 64, kv_lora_rank: 512, q_lora_rank: 2048, qk_rope_head_dim: 64, qk_nope_head_dim: 192,
   v_head_dim: 256, n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 2048,
   first_k_dense_replace: 3, index_topk: 2048, index_n_heads: 32, index_head_dim: 128, index_topk_freq: 4,
   index_skip_topk_offset: 3, max_position_embeddings: 1048576,
   quantization_config: &fp8 {quant_method: fp8, weight_block_size: [128, 128]}}
deepseek-v4-flash:
  {model_type: deepseek_v4, num_hidden_layers: 43, hidden_size: 4096, vocab_size: 129280, num_attention_heads: 64,
   head_dim: 512, qk_rope_head_dim: 64, q_lora_rank: 1024, o_lora_rank: 1024, o_groups: 8, sliding_window: 128,
   index_n_heads: 64, index_head_dim: 128, n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 6,
   moe_intermediate_size: 2048, max_position_embeddings: 1048576, quantization_config: *fp8,
   compress_ratios: [0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4,
                     128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4]}
