# Dimensions of the measured models that the public shapes file lacks, in the form of their config.json.
# A model wrote them down from memory. The weights and bytes per token that vLLM logged confirm them.
codellama/CodeLlama-7b-hf:
  {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 11008, num_attention_heads: 32,
   vocab_size: 32016, max_position_embeddings: 16384}
google/gemma-7b:
  {model_type: gemma, num_hidden_layers: 28, hidden_size: 3072, intermediate_size: 24576, num_attention_heads: 16,
   num_key_value_heads: 16, head_dim: 256, vocab_size: 256000, max_position_embeddings: 8192}
google/gemma-2-2b-it:
  {model_type: gemma2, num_hidden_layers: 26, hidden_size: 2304, intermediate_size: 9216, num_attention_heads: 8,
   num_key_value_heads: 4, head_dim: 256, vocab_size: 256000, max_position_embeddings: 8192, sliding_window: 4096}
google/gemma-2-9b-it:
  {model_type: gemma2, num_hidden_layers: 42, hidden_size: 3584, intermediate_size: 14336, num_attention_heads: 16,
   num_key_value_heads: 8, head_dim: 256, vocab_size: 256000, max_position_embeddings: 8192, sliding_window: 4096}
google/gemma-2-27b-it:
  {model_type: gemma2, num_hidden_layers: 46, hidden_size: 4608, intermediate_size: 36864, num_attention_heads: 32,
   num_key_value_heads: 16, head_dim: 128, vocab_size: 256000, max_position_embeddings: 8192, sliding_window: 4096}
google/gemma-3-4b-it:
  model_type: gemma3
  text_config:
    {model_type: gemma3_text, num_hidden_layers: 34, hidden_size: 2560, intermediate_size: 10240, sliding_window: 1024,
     rope_scaling: &eightfold {rope_type: linear, factor: 8.0}}
  vision_config: &siglip {model_type: siglip_vision_model, num_hidden_layers: 27, hidden_size: 1152, intermediate_size: 4304}
google/gemma-3-12b-it:
  model_type: gemma3
  text_config:
    {model_type: gemma3_text, num_hidden_layers: 48, hidden_size: 3840, intermediate_size: 15360, sliding_window: 1024,
     num_attention_heads: 16, num_key_value_heads: 8, rope_scaling: *eightfold}
  vision_config: *siglip
google/gemma-3-27b-it:
  model_type: gemma3
  text_config:
    {model_type: gemma3_text, num_hidden_layers: 62, hidden_size: 5376, intermediate_size: 21504, sliding_window: 1024,
     num_attention_heads: 32, num_key_value_heads: 16, head_dim: 128, rope_scaling: *eightfold}
  vision_config: *siglip
ibm-granite/granite-3.1-2b-instruct: &granite-2b
  {model_type: granite, num_hidden_layers: 40, hidden_size: 2048, intermediate_size: 8192, num_attention_heads: 32,
   num_key_value_heads: 8, vocab_size: 49155, max_position_embeddings: 131072, tie_word_embeddings: true}
ibm-granite/granite-3.1-8b-instruct: &granite-8b {<<: *granite-2b, hidden_size: 4096, intermediate_size: 12800}
ibm-granite/granite-3.3-8b-instruct: {<<: *granite-8b, vocab_size: 49159}
ibm-granite/granite-vision-3.3-2b: {model_type: llava_next, text_config: *granite-2b, vision_config: *siglip}
meta-llama/Llama-4-Scout-17B-16E-Instruct:
  model_type: llama4
  text_config:
    {model_type: llama4_text, num_hidden_layers: 48, hidden_size: 5120, intermediate_size: 8192,
     intermediate_size_mlp: 16384, num_attention_heads: 40, num_key_value_heads: 8, head_dim: 128, vocab_size: 202048,
     max_position_embeddings: 10485760, num_local_experts: 16, num_experts_per_tok: 1, attention_chunk_size: 8192}
  vision_config: {num_hidden_layers: 34, hidden_size: 1408, intermediate_size: 5632}
microsoft/phi-2:
  {model_type: phi, num_hidden_layers: 32, hidden_size: 2560, intermediate_size: 10240, num_attention_heads: 32,
   vocab_size: 51200, max_position_embeddings: 2048}
microsoft/phi-4:
  {model_type: phi3, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 17920, num_attention_heads: 40,
   num_key_value_heads: 10, vocab_size: 100352, max_position_embeddings: 16384, sliding_window: null}
mistralai/Mistral-Small-3.1-24B-Instruct-2503:
  model_type: mistral3
  text_config:
    {model_type: mistral, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 32768, num_attention_heads: 32,
     num_key_value_heads: 8, head_dim: 128, vocab_size: 131072, max_position_embeddings: 131072, sliding_window: null}
  vision_config: {model_type: pixtral, num_hidden_layers: 24, hidden_size: 1024, intermediate_size: 4096}
moonshotai/Kimi-VL-A3B-Instruct:
  model_type: kimi_vl
  text_config:
    {num_hidden_layers: 27, hidden_size: 2048, intermediate_size: 11264, num_attention_heads: 16, vocab_size: 163840,
     max_position_embeddings: 131072, kv_lora_rank: 512, q_lora_rank: null, qk_rope_head_dim: 64, qk_nope_head_dim: 128,
     v_head_dim: 128, n_routed_experts: 64, n_shared_experts: 2, num_experts_per_tok: 6, moe_intermediate_size: 1408,
     first_k_dense_replace: 1}
  vision_config: {<<: *siglip, model_type: moonvit}
Qwen/Qwen1.5-MoE-A2.7B:
  {model_type: qwen2_moe, num_hidden_layers: 24, hidden_size: 2048, intermediate_size: 5632, num_attention_heads: 16,
   vocab_size: 151936, max_position_embeddings: 8192, num_experts: 60, num_experts_per_tok: 4,
   moe_intermediate_size: 1408, shared_expert_intermediate_size: 5632}
Qwen/Qwen2.5-72B-Instruct: &qwen-72b
  {model_type: qwen2, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 29568, num_attention_heads: 64,
   num_key_value_heads: 8, vocab_size: 152064, max_position_embeddings: 32768}
moonshotai/Kimi-Dev-72B: {<<: *qwen-72b, max_position_embeddings: 131072}
