"""Vision-language models with random weights and their real processors, written into a folder."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

WORDS = (
    "User: Assistant: What colour is the box? Is it red green blue yellow left right yes no Answer question"
)
TEMPLATE = (
    "<s>{% for turn in messages %}{{ turn.role | capitalize }}:{% for part in turn.content %}"
    "{% if part.type == 'image' %}PICTURE{% else %} {{ part.text }}{% endif %}{% endfor %}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "initializer_range": 0.2}
TEXT = SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 384}
VISION = SIZES | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def write(family, folder):
    config, processor = FAMILIES[family]()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = hf.AutoModelForImageTextToText.from_config(config)
        for parameter in model.parameters():
            if parameter.ndim > 1:  # some start at zero, or too small for the picture to matter
                parameter.normal_(std=0.2)
    model.generation_config = hf.GenerationConfig(
        eos_token_id=processor.tokenizer.convert_tokens_to_ids("<end>")
    )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def write_blip(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", *dict.fromkeys(WORDS.lower().split())]
    text = SIZES | {"num_hidden_layers": 3, "vocab_size": len(words), "encoder_hidden_size": 32}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        config = hf.BlipConfig(text_config=text, vision_config=VISION, initializer_range=0.2)
        hf.BlipForQuestionAnswering(config).save_pretrained(folder)
    pieces = hf.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    hf.BlipProcessor(hf.BlipImageProcessor(size=SQUARE), pieces).save_pretrained(folder)
    return folder


def tokenizer(**special):
    """A byte-level BPE, in which a word's tokens depend on the space before it."""
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<s>", "</s>", "<end>", *special.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces.train_from_iterator([WORDS], trainer)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=pieces,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=special,
    )


def template(picture):
    return TEMPLATE.replace("PICTURE", picture)


def idefics3():
    words = tokenizer(image_token="<image>", around="<fake_token_around_image>", whole="<global-img>")
    pictures = hf.Idefics3ImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 32})
    config = hf.Idefics3Config(
        text_config=TEXT | {"model_type": "llama", "max_position_embeddings": 256},
        vision_config=VISION,
        image_token_id=words.image_token_id,
        scale_factor=2,
        pad_token_id=0,
    )
    return config, hf.Idefics3Processor(pictures, words, image_seq_len=4, chat_template=template("<image>"))


def llava(decoder="llama", **text):
    words = tokenizer(image_token="<image>")
    config = hf.LlavaConfig(
        text_config=TEXT | {"model_type": decoder, **text},
        vision_config=VISION | {"model_type": "clip_vision_model"},
        image_token_index=words.image_token_id,
    )
    pictures = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    return config, hf.LlavaProcessor(
        pictures, words, 8, "default", template("<image>\n"), num_additional_image_tokens=1
    )


def gemma3():
    words = tokenizer(image_token="<soft>", boi_token="<boi>", eoi_token="<eoi>")
    config = hf.Gemma3Config(
        text_config=TEXT | {"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention"]},
        vision_config=VISION,
        mm_tokens_per_image=4,
        image_token_index=words.image_token_id,
    )
    return config, hf.Gemma3Processor(hf.Gemma3ImageProcessor(size=SQUARE), words, template("<boi>"), 4)


def internvl():
    words = tokenizer(
        context_image_token="<context>",
        start_image_token="<img>",
        end_image_token="</img>",
        video_token="<video>",
    )
    config = hf.InternVLConfig(
        text_config=TEXT | {"model_type": "qwen2"},
        vision_config=VISION,
        image_token_id=words.context_image_token_id,
    )
    pictures = hf.GotOcr2ImageProcessor(size=SQUARE)
    return config, hf.InternVLProcessor(
        pictures, words, hf.InternVLVideoProcessor(), 4, template("<context>\n")
    )


def qwen(config_class, processor_class, videos_class, **vision):
    """Their towers have no size of their own: at 448 pixels, these patches give 4 x 4 regions."""
    words = tokenizer(
        image_token="<picture>", video_token="<video>", vision_start_token="<from>", vision_end_token="<to>"
    )
    config = config_class(
        text_config=TEXT
        | {"rope_parameters": {"rope_type": "default", "rope_theta": 100, "mrope_section": [2, 3, 3]}},
        vision_config={"depth": 1, "num_heads": 2, "hidden_size": 32, "patch_size": 56, **vision},
        image_token_id=words.image_token_id,
        video_token_id=words.video_token_id,
        vision_start_token_id=words.vision_start_token_id,
    )
    pictures = hf.Qwen2VLImageProcessor(patch_size=56)
    return config, processor_class(
        pictures, words, videos_class(), chat_template=template("<from><picture><to>")
    )


QWEN_SIZES = {"intermediate_size": 32, "out_hidden_size": 32}
FAMILIES = {
    "idefics3": idefics3,
    "llava": llava,
    "gemma3": gemma3,
    "internvl": internvl,
    "qwen2_vl": lambda: qwen(hf.Qwen2VLConfig, hf.Qwen2VLProcessor, hf.Qwen2VLVideoProcessor, embed_dim=32),
    "qwen2_5_vl": lambda: qwen(
        hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor, **QWEN_SIZES
    ),
    # These cannot share a prefix: one adds the picture to several layers, and one has a convolution.
    "qwen3_vl": lambda: qwen(
        hf.Qwen3VLConfig,
        hf.Qwen3VLProcessor,
        hf.Qwen3VLVideoProcessor,
        deepstack_visual_indexes=[0],
        **QWEN_SIZES,
    ),
    "llava_lfm2": lambda: llava(
        "lfm2", layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False
    ),
}
