# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_qtool_global_optspecs
    string join \n json q/quiet h/help V/version
end

function __fish_qtool_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_qtool_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_qtool_using_subcommand
    set -l cmd (__fish_qtool_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c qtool -n "__fish_qtool_needs_command" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_needs_command" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_needs_command" -s h -l help -d 'Print help'
complete -c qtool -n "__fish_qtool_needs_command" -s V -l version -d 'Print version'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "release" -d 'Make a folder that is ready for the Hugging Face Hub: a ladder of quantized files, checked and judged, and their card'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "edit" -d 'Change the keys of a GGUF, such as its chat template or a token, and leave its tensors as they are'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "formats" -d 'List the formats and presets: bits per weight, typical error, and which runtimes load them'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "adapters" -d 'List the GPUs that verify and bench can use'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "completions" -d 'Print a completion script for a shell'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "quantize" -d 'Quantize a GGUF or Hugging Face model, or turn a quantized one back into floats'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "inspect" -d 'Show what is in a model, check it, or compare it with its original'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "eval" -d 'Run models on text, and say how far each is from the original'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "verify" -d 'Run kernels and compare their results with the CPU decoders'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "bench" -d 'Measure a GPU\'s tokens a second, and time kernels against its memory\'s speed'
complete -c qtool -n "__fish_qtool_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c qtool -n "__fish_qtool_using_subcommand release" -s o -l output -d 'The folder to fill. What is up to date there is kept, and so is what you wrote in the card' -r -f -a "(__fish_complete_directories)"
complete -c qtool -n "__fish_qtool_using_subcommand release" -l to -d 'The presets [default: four to six that suit the model\'s size]' -r -f -a "q4_polar\t''
turbo3\t''
mxfp4\t''
nvfp4\t''
q2_k\t''
q2_k_l\t''
q2_k_s\t''
q3_k_s\t''
q3_k_m\t''
q3_k_l\t''
q3_k_xl\t''
q4_k_s\t''
q4_k_m\t''
q4_k_l\t''
q5_k_s\t''
q5_k_m\t''
q5_k_l\t''
q6_k\t''
q6_k_l\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq2_m\t''
iq3_xxs\t''
iq3_xs\t''
iq3_s\t''
iq3_m\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
mxfp4_moe\t''
f8_e4m3\t''
f32\t''
f16\t''
bf16\t''"
complete -c qtool -n "__fish_qtool_using_subcommand release" -l text -d 'Text to judge the files on; may be repeated, and a .jsonl holds conversations [default: text that the model writes]' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand release" -l base-model -d 'The model\'s name on the Hub, for the card [default: from the Hub\'s cache, or the model\'s own files]' -r
complete -c qtool -n "__fish_qtool_using_subcommand release" -l chunks -d 'How many chunks of 512 tokens to calibrate on [default: 128, or up to 512 on a fast card]' -r
complete -c qtool -n "__fish_qtool_using_subcommand release" -l split-max-size -d 'Write a model that is larger than this in shards' -r
complete -c qtool -n "__fish_qtool_using_subcommand release" -l device -d 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one' -r -f -a "auto\t''
cpu\t''
gpu\t''"
complete -c qtool -n "__fish_qtool_using_subcommand release" -l adapter -d 'That GPU: part of a name, or an index, from `qtool adapters`' -r
complete -c qtool -n "__fish_qtool_using_subcommand release" -l threads -d 'Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]' -r
complete -c qtool -n "__fish_qtool_using_subcommand release" -l quick -d 'Take quantize --probe in place of --best: seconds for each file, and no importance matrix'
complete -c qtool -n "__fish_qtool_using_subcommand release" -l dry-run -d 'Say what would be made, how long it takes and how much disk it needs, and stop'
complete -c qtool -n "__fish_qtool_using_subcommand release" -l force -d 'Replace files of the same names that no release made'
complete -c qtool -n "__fish_qtool_using_subcommand release" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand release" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand release" -s h -l help -d 'Print help'
complete -c qtool -n "__fish_qtool_using_subcommand edit" -s o -l output -d 'Write a changed copy here, or copies to this folder [default: replace FILE]' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l set -d 'Set a key, named in full or by its end. It keeps its type; an array is in JSON, and a token\'s id may be its text' -r
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l set-file -d 'The same, with the value in a file' -r
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l remove -d 'Remove a key' -r
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l token -d 'Give a token another text' -r
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l token-type -d 'Make a token, named by its id or its text, normal, control, user_defined, unknown, unused or byte' -r
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l dry-run -d 'Show what would change, and write nothing'
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l force -d 'Replace OUT if it exists'
complete -c qtool -n "__fish_qtool_using_subcommand edit" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand edit" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand edit" -s h -l help -d 'Print help'
complete -c qtool -n "__fish_qtool_using_subcommand formats" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand formats" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand formats" -s h -l help -d 'Print help'
complete -c qtool -n "__fish_qtool_using_subcommand adapters" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand adapters" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand adapters" -s h -l help -d 'Print help'
complete -c qtool -n "__fish_qtool_using_subcommand completions" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand completions" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand completions" -s h -l help -d 'Print help'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -s o -l output -d 'The same as OUT' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l device -d 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one' -r -f -a "auto\t''
cpu\t''
gpu\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l adapter -d 'That GPU: part of a name, or an index, from `qtool adapters`' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l threads -d 'Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l to -d 'A base type, and a mix that gives sensitive tensors more bits; several, with commas' -r -f -a "q4_polar\t''
turbo3\t''
mxfp4\t''
nvfp4\t''
q2_k\t''
q2_k_l\t''
q2_k_s\t''
q3_k_s\t''
q3_k_m\t''
q3_k_l\t''
q3_k_xl\t''
q4_k_s\t''
q4_k_m\t''
q4_k_l\t''
q5_k_s\t''
q5_k_m\t''
q5_k_l\t''
q6_k\t''
q6_k_l\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq2_m\t''
iq3_xxs\t''
iq3_xs\t''
iq3_s\t''
iq3_m\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
mxfp4_moe\t''
f8_e4m3\t''
f32\t''
f16\t''
bf16\t''
copy\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l target-size -d 'The best model within this size, such as 4.2GB or 4GiB; several, with commas' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l target-bpw -d 'The best model within so many bits per weight' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l target-memory -d 'The best model that runs in this much memory with --context; several, with commas' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l candidates -d 'The types that a size target chooses from [default: those that llama.cpp loads, but for nvfp4, the binary and the ternary]' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l like -d 'The types that another file has' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l plan -d 'The types and shards of a plan from --save-plan' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l calibrate -d 'Run the model on this text, and round with error feedback; may be repeated, and a .jsonl holds conversations' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l save-text -d 'Save what the model writes, for --calibrate with --parse-special' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l chunks -d 'How many chunks of 512 tokens to calibrate on, shared among the texts [default: 32; with its own text, 128, or up to 512 on a fast card]' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l save-imatrix -d 'Write the importance matrix that calibration measures, or that several make together; with no --to, only that' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l imatrix -d 'An importance matrix from llama-imatrix or --save-imatrix, in either layout; several are merged' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l include-weights -d 'Use only the importance matrix\'s entries with this in their name' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l exclude-weights -d 'Drop the importance matrix\'s entries with this in their name' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l effort -d 'How hard to search for scales; fast does not search' -r -f -a "fast\t''
normal\t''
max\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l tensor-type -d 'The type of the tensors with a match in their name; the first rule that matches wins' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l tensor-type-file -d 'A file of such rules, tried after those above' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l token-embedding-type -d 'The type of the token embedding' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l output-tensor-type -d 'The type of the output matrix, or of an embedding that is tied to it' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l lora -d 'Merge this LoRA adapter, a PEFT folder or a GGUF, into the model first; may be repeated' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l base -d 'The model that IN is a LoRA adapter for' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l prune-layers -d 'Drop these layers, and renumber the rest' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l override-kv -d 'Set a key; TYPE is int, float, bool or str' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l split-max-size -d 'Write shards of at most this size' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l split-max-tensors -d 'Write shards of at most so many tensors' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l only-shard -d 'Write only this shard, counted from 1' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l save-plan -d 'Write the plan, for --plan; with --dry-run, only that' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l max-buffer-size -d 'Use fewer threads if their buffers, 4 MiB each, would take more than this' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l context -d 'Count the memory that llama.cpp takes with a context of so many tokens' -r
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l cache-type-k -d 'The type of the cache\'s keys [default: f16]' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l cache-type-v -d 'The type of its values [default: f16]' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l force -d 'Replace OUT if it exists'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l skip-existing -d 'Go on past the outputs that are there already, from the same input and settings'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l dry-run -d 'Print the plan and write no model'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l best -d 'Take the time for the best model: --self-calibrate, choosing each tensor\'s type within a K or IQ preset\'s size, correcting each matrix for those before it, and distilling the scales'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l keep-types -d 'With --best, keep the preset\'s own types, as --pure, --like and --plan do'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l no-distill -d 'With --best, leave the scales as rounding chose them'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l probe -d 'Measure importance by running a short built-in sample through the model'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l equalize -d 'Move scales between neighbouring tensors, so that the same bits lose less; it probes if nothing else gives importance. The original\'s LoRA adapters then need converting [default: for q4_polar and turbo3]'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l no-equalize -d 'Do not, and undo it if IN is equalized'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l parse-special -d 'Read the names of control tokens in that text as those tokens'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l self-calibrate -d 'Calibrate on text that the model writes itself, alone or beside --calibrate\'s'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l no-self-calibrate -d 'With --best, take only --calibrate\'s text'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l pure -d 'Give every matrix the base type, with no mix'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l leave-output-tensor -d 'Copy output.weight as it is'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l allow-requantize -d 'Let quantized tensors be quantized again, which loses quality twice'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l strict -d 'Refuse to fall back to another type where rows do not fit a block'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l mmproj -d 'Make the projector for pictures and sound, in place of the text model; --to is f16, bf16, f32 or q8_0 [default: f16]'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l mtp -d 'Make a file of the draft (MTP) layers alone, for speculative decoding'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l no-provenance -d 'Leave the names of the importance matrix and of its text out of the output'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l tensors-only -d 'From safetensors, take just the tensors, under their own names'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l keep-split -d 'Write a shard for each file of the input'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l resume -d 'Keep the finished shards that came from the same input and plan, and replace the other shards of qtool\'s; with --best, go on from the last saved layer'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand quantize" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l key -d 'Print one value in full, and nothing else' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l filter -d 'Only the tensors and keys with a match in their name' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l tensor -d 'One tensor\'s statistics and histogram' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l block -d 'One block of that tensor: its bytes, fields and decoded values' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l against -d 'Each tensor\'s error against this model, the worst first' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l max-error -d 'Exit 1 if a tensor\'s relative RMSE is above this, or cannot be measured' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l imatrix -d 'Also weigh each error by this importance matrix' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l text -d 'Run both models on this text: KL divergence, top-token agreement and perplexity' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l chunks -d 'How many chunks of 512 tokens to run [default: what the text has, up to 32]' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l max-kld -d 'Exit 1 if the mean KL divergence is above this' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l device -d 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one' -r -f -a "auto\t''
cpu\t''
gpu\t''"
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l adapter -d 'That GPU: part of a name, or an index, from `qtool adapters`' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l ggml -d 'A llama.cpp whose types to know, and to decode with its own library' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l html -d 'Also write a page with the sizes, and a map of types and errors by layer' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l context -d 'Count the memory that llama.cpp takes with a context of so many tokens' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l cache-type-k -d 'The type of the cache\'s keys [default: f16]' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l cache-type-v -d 'The type of its values [default: f16]' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l memory -d 'Exit 1 unless it fits in this much, such as 8GB; and give the longest context that does' -r
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l tensors -d 'List the tensors'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l metadata -d 'List the keys, with long values shortened'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l stats -d 'Each tensor\'s range, RMS, outliers, zeros and values that are not finite'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l check -d 'Read every weight, and exit 1 for whatever llama.cpp would reject or a user would regret'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand inspect" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l text -d 'Text to run them on; may be repeated. A .jsonl holds conversations, of which the assistant\'s turns are judged' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l prompt -d 'In place of measuring, print the likeliest continuation of this' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l tokens -d 'The most tokens to write after the prompt [default: 32, or 1024 with --chat]' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l device -d 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one' -r -f -a "auto\t''
cpu\t''
gpu\t''"
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l adapter -d 'That GPU: part of a name, or an index, from `qtool adapters`' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l threads -d 'Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l lora -d 'Apply this LoRA adapter, a PEFT folder or a GGUF, to every model; may be repeated' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l context -d 'The tokens in a chunk [default: 512, and up to 2048 of a conversation]' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l chunks -d 'How many chunks or conversations to run [default: what each text has, up to 16,384 tokens or 32 conversations]' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l first-tokens -d 'Also try this many tokens as the first of a text, and count those that lose their attention sink' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l max-kld -d 'Exit 1 if a model\'s mean KL divergence on a text is above this' -r
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l cache-type-k -d 'Store the compared models\' keys in this type; with no OTHER, compare the original with itself' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l cache-type-v -d 'The same for their values' -r -f -a "q4_polar\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''"
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l ggml -d 'Also run the models in this llama.cpp, and exit 1 if it is clearly worse than qtool. Types that only it has can then be read' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l activations -d 'What quantized matrices multiply: int8 rounds their inputs as llama.cpp does on a CPU' -r -f -a "f32\t''
int8\t''"
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l markdown -d 'Write tables for a model card' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l csv -d 'Write a line for each model and text' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l html -d 'Write one self-contained page that plots divergence against size' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l chat -d 'Give the prompt as a user\'s turn, through the model\'s chat template, and print the answer'
complete -c qtool -n "__fish_qtool_using_subcommand eval" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand eval" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand eval" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l format -d 'Only these formats' -r -f -a "q4_polar\t''
q4_polar_qjl\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
f64\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''
q2_0_g128\t''
turbo3_b128\t''
turbo3_b128_v2\t''"
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l op -d 'Only these ops' -r -f -a "dequant\t''
matvec\t''
swiglu\t''
scores\t''
matmul\t''
experts\t''
get_rows\t''
attention\t''
set_rows\t''"
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l activations -d 'What the weights are multiplied by; int8 and f16 round the activations first' -r -f -a "f32\t''
int8\t''
f16\t''"
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l kernel -d 'The manifest of a shader or harness of your own, or a folder of them; may be repeated. Their commands are run' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l ggml -d 'The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated. Or a TOML file with that and rules' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l backend -d 'Only these of ggml\'s back ends, such as cpu, vulkan, cuda or metal [default: each that has a device]' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l tuning -d 'Run qtool\'s kernels with the tuning that `bench --tune` saved' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l timeout -d 'How long a build, a shader, or one answer from a back end or a harness may take' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l adapter -d 'Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l init -d 'Draft a manifest beside each of these shaders that has none, and verify those' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l case -d 'Only the cases of these names' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l shape -d 'Try these shapes in place of the suite; for scores and attention, keys by head size' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l seed -d 'The seed of the cases\' data' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l junit -d 'Also write a JUnit XML report' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l markdown -d 'Also write the verdict and the tables as Markdown' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l export-cases -d 'Write the cases to this new folder, for a device that qtool cannot run on, and run nothing' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l check-outputs -d 'Judge the outputs that such a device has added to that folder' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l precision -d 'Judge every kernel as one that rounds like this [default: as its manifest says; mixed for ggml]' -r -f -a "f32\t''
int8\t''
f16_operands\t''
f16_sums\t''
q8\t''
mixed\t''"
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l atol -d 'A result passes if |got - want| <= atol + rtol * size' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l rtol -d 'The size is the block\'s largest weight for dequant, and norm(row) * norm(input) for sums' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l nmse -d 'The limit on a case\'s squared error, as a share of its squared results' -r
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l tolerances -d 'A TOML file that sets those three by op and format; the flags win over it' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l fail-on-skip -d 'Fail if any case is skipped, cut down, expected to fail or given a wider tolerance'
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l forward -d 'Only the kernels that qtool runs whole models with, which a run of the whole suite includes'
complete -c qtool -n "__fish_qtool_using_subcommand verify" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand verify" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand verify" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l device -d 'Where to run models; on the CPU, no kernels are timed. Auto takes the first adapter' -r -f -a "auto\t''
cpu\t''
gpu\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l format -d 'Only these formats' -r -f -a "q4_polar\t''
q4_polar_qjl\t''
turbo3\t''
tbq3_0\t''
q2_k\t''
q3_k\t''
q4_k\t''
q5_k\t''
q6_k\t''
q4_0\t''
q4_1\t''
q5_0\t''
q5_1\t''
q8_0\t''
iq4_nl\t''
iq4_xs\t''
mxfp4\t''
mxfp4_interleaved\t''
nvfp4\t''
q1_0\t''
q2_0\t''
tq1_0\t''
tq2_0\t''
f32\t''
f16\t''
bf16\t''
f8_e4m3\t''
f64\t''
iq1_s\t''
iq1_m\t''
iq2_xxs\t''
iq2_xs\t''
iq2_s\t''
iq3_xxs\t''
iq3_s\t''
q2_0_g128\t''
turbo3_b128\t''
turbo3_b128_v2\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l op -d 'Only these ops' -r -f -a "dequant\t''
matvec\t''
swiglu\t''
scores\t''
matmul\t''
experts\t''
get_rows\t''
attention\t''
set_rows\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l activations -d 'What the weights are multiplied by; int8 and f16 round the activations first' -r -f -a "f32\t''
int8\t''
f16\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l kernel -d 'The manifest of a shader or harness of your own, or a folder of them; may be repeated. Their commands are run' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l ggml -d 'The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated. Or a TOML file with that and rules' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l backend -d 'Only these of ggml\'s back ends, such as cpu, vulkan, cuda or metal [default: each that has a device]' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l tuning -d 'Run qtool\'s kernels with the tuning that `bench --tune` saved' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l timeout -d 'How long a build, a shader, or one answer from a back end or a harness may take' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l adapter -d 'Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l shape -d 'Matrix shapes; for scores and attention, keys by head size' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l tokens -d 'Tokens at once, up to 8 for matvec and swiglu; for scores, query heads that share the keys' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l tune -d 'Search for the best tuning of qtool\'s kernels on this card, for the selected cases, and save it' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l context -d 'Run each test after so many tokens [default: 0,4096, and 16384 for the standard models]' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l prompt-tokens -d 'The tokens of the prompt that it reads [default: 512]' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l generate-tokens -d 'The tokens that it generates [default: 128]' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l cache-type-k -d 'The type of its cache\'s keys [default: f16]' -r -f -a "q4_polar\t''
q4_polar_qjl\t''
turbo3\t''
tbq3_0\t''
q4_0\t''
q8_0\t''
f16\t''
turbo3_b128\t''
turbo3_b128_v2\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l cache-type-v -d 'The type of its cache\'s values [default: f16]' -r -f -a "q4_polar\t''
q4_polar_qjl\t''
turbo3\t''
tbq3_0\t''
q4_0\t''
q8_0\t''
f16\t''
turbo3_b128\t''
turbo3_b128_v2\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l compare -d 'Set saved runs side by side, and time nothing' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l label -d 'What the reports call the run [default: its card\'s name]. With --compare, give one for each file' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l against -d 'The old version of what --kernel or --ggml names. Times both in turns, and exits 1 if a case has become slower' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l baseline -d 'Exit 1 if a case is slower than in this saved run, and 2 if the times are too noisy to tell' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l max-regression -d 'How much slower a case may be [default: 5]. With --compare, holds the other runs to the first' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l html -d 'Write one self-contained page with charts' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l charts -d 'Write each chart there, as an SVG that stands alone' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l save -d 'Save the run, for --baseline and --compare' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l markdown -d 'Write the tables as Markdown' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l csv -d 'Write a line for each result' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l junit -d 'Write a JUnit XML report, with a test for each case' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l precision -d 'Judge every kernel as one that rounds like this [default: as its manifest says; mixed for ggml]' -r -f -a "f32\t''
int8\t''
f16_operands\t''
f16_sums\t''
q8\t''
mixed\t''"
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l atol -d 'A result passes if |got - want| <= atol + rtol * size' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l rtol -d 'The size is the block\'s largest weight for dequant, and norm(row) * norm(input) for sums' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l nmse -d 'The limit on a case\'s squared error, as a share of its squared results' -r
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l tolerances -d 'A TOML file that sets those three by op and format; the flags win over it' -r -F
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l quick -d 'Only the main figures: two models with no context, and each format at one shape'
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l wall-clock -d 'Time shaders by the host\'s clock, submission included, and not by the GPU\'s timestamps'
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l cpu -d 'Time the CPU\'s encoders and decoders instead'
complete -c qtool -n "__fish_qtool_using_subcommand bench" -l json -d 'Print one JSON object on stdout, and nothing else'
complete -c qtool -n "__fish_qtool_using_subcommand bench" -s q -l quiet -d 'Show no progress; results, warnings and errors remain'
complete -c qtool -n "__fish_qtool_using_subcommand bench" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "release" -d 'Make a folder that is ready for the Hugging Face Hub: a ladder of quantized files, checked and judged, and their card'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "edit" -d 'Change the keys of a GGUF, such as its chat template or a token, and leave its tensors as they are'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "formats" -d 'List the formats and presets: bits per weight, typical error, and which runtimes load them'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "adapters" -d 'List the GPUs that verify and bench can use'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "completions" -d 'Print a completion script for a shell'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "quantize" -d 'Quantize a GGUF or Hugging Face model, or turn a quantized one back into floats'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "inspect" -d 'Show what is in a model, check it, or compare it with its original'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "eval" -d 'Run models on text, and say how far each is from the original'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "verify" -d 'Run kernels and compare their results with the CPU decoders'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "bench" -d 'Measure a GPU\'s tokens a second, and time kernels against its memory\'s speed'
complete -c qtool -n "__fish_qtool_using_subcommand help; and not __fish_seen_subcommand_from release edit formats adapters completions quantize inspect eval verify bench help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
