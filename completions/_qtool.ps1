
using namespace System.Management.Automation
using namespace System.Management.Automation.Language

Register-ArgumentCompleter -Native -CommandName 'qtool' -ScriptBlock {
    param($wordToComplete, $commandAst, $cursorPosition)

    $commandElements = $commandAst.CommandElements
    $command = @(
        'qtool'
        for ($i = 1; $i -lt $commandElements.Count; $i++) {
            $element = $commandElements[$i]
            if ($element -isnot [StringConstantExpressionAst] -or
                $element.StringConstantType -ne [StringConstantType]::BareWord -or
                $element.Value.StartsWith('-') -or
                $element.Value -eq $wordToComplete) {
                break
        }
        $element.Value
    }) -join ';'

    $completions = @(switch ($command) {
        'qtool' {
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('-V', '-V ', [CompletionResultType]::ParameterName, 'Print version')
            [CompletionResult]::new('--version', '--version', [CompletionResultType]::ParameterName, 'Print version')
            [CompletionResult]::new('release', 'release', [CompletionResultType]::ParameterValue, 'Make a folder that is ready for the Hugging Face Hub: a ladder of quantized files, checked and judged, and their card')
            [CompletionResult]::new('edit', 'edit', [CompletionResultType]::ParameterValue, 'Change the keys of a GGUF, such as its chat template or a token, and leave its tensors as they are')
            [CompletionResult]::new('formats', 'formats', [CompletionResultType]::ParameterValue, 'List the formats and presets: bits per weight, typical error, and which runtimes load them')
            [CompletionResult]::new('adapters', 'adapters', [CompletionResultType]::ParameterValue, 'List the GPUs that verify and bench can use')
            [CompletionResult]::new('completions', 'completions', [CompletionResultType]::ParameterValue, 'Print a completion script for a shell')
            [CompletionResult]::new('quantize', 'quantize', [CompletionResultType]::ParameterValue, 'Quantize a GGUF or Hugging Face model, or turn a quantized one back into floats')
            [CompletionResult]::new('inspect', 'inspect', [CompletionResultType]::ParameterValue, 'Show what is in a model, check it, or compare it with its original')
            [CompletionResult]::new('eval', 'eval', [CompletionResultType]::ParameterValue, 'Run models on text, and say how far each is from the original')
            [CompletionResult]::new('verify', 'verify', [CompletionResultType]::ParameterValue, 'Run kernels and compare their results with the CPU decoders')
            [CompletionResult]::new('bench', 'bench', [CompletionResultType]::ParameterValue, 'Measure a GPU''s tokens a second, and time kernels against its memory''s speed')
            [CompletionResult]::new('help', 'help', [CompletionResultType]::ParameterValue, 'Print this message or the help of the given subcommand(s)')
            break
        }
        'qtool;release' {
            [CompletionResult]::new('-o', '-o', [CompletionResultType]::ParameterName, 'The folder to fill. What is up to date there is kept, and so is what you wrote in the card')
            [CompletionResult]::new('--output', '--output', [CompletionResultType]::ParameterName, 'The folder to fill. What is up to date there is kept, and so is what you wrote in the card')
            [CompletionResult]::new('--to', '--to', [CompletionResultType]::ParameterName, 'The presets [default: four to six that suit the model''s size]')
            [CompletionResult]::new('--text', '--text', [CompletionResultType]::ParameterName, 'Text to judge the files on; may be repeated, and a .jsonl holds conversations [default: text that the model writes]')
            [CompletionResult]::new('--base-model', '--base-model', [CompletionResultType]::ParameterName, 'The model''s name on the Hub, for the card [default: from the Hub''s cache, or the model''s own files]')
            [CompletionResult]::new('--chunks', '--chunks', [CompletionResultType]::ParameterName, 'How many chunks of 512 tokens to calibrate on [default: 128, or up to 512 on a fast card]')
            [CompletionResult]::new('--split-max-size', '--split-max-size', [CompletionResultType]::ParameterName, 'Write a model that is larger than this in shards')
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one')
            [CompletionResult]::new('--adapter', '--adapter', [CompletionResultType]::ParameterName, 'That GPU: part of a name, or an index, from `qtool adapters`')
            [CompletionResult]::new('--threads', '--threads', [CompletionResultType]::ParameterName, 'Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]')
            [CompletionResult]::new('--quick', '--quick', [CompletionResultType]::ParameterName, 'Take quantize --probe in place of --best: seconds for each file, and no importance matrix')
            [CompletionResult]::new('--dry-run', '--dry-run', [CompletionResultType]::ParameterName, 'Say what would be made, how long it takes and how much disk it needs, and stop')
            [CompletionResult]::new('--force', '--force', [CompletionResultType]::ParameterName, 'Replace files of the same names that no release made')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'qtool;edit' {
            [CompletionResult]::new('-o', '-o', [CompletionResultType]::ParameterName, 'Write a changed copy here, or copies to this folder [default: replace FILE]')
            [CompletionResult]::new('--output', '--output', [CompletionResultType]::ParameterName, 'Write a changed copy here, or copies to this folder [default: replace FILE]')
            [CompletionResult]::new('--set', '--set', [CompletionResultType]::ParameterName, 'Set a key, named in full or by its end. It keeps its type; an array is in JSON, and a token''s id may be its text')
            [CompletionResult]::new('--set-file', '--set-file', [CompletionResultType]::ParameterName, 'The same, with the value in a file')
            [CompletionResult]::new('--remove', '--remove', [CompletionResultType]::ParameterName, 'Remove a key')
            [CompletionResult]::new('--token', '--token', [CompletionResultType]::ParameterName, 'Give a token another text')
            [CompletionResult]::new('--token-type', '--token-type', [CompletionResultType]::ParameterName, 'Make a token, named by its id or its text, normal, control, user_defined, unknown, unused or byte')
            [CompletionResult]::new('--dry-run', '--dry-run', [CompletionResultType]::ParameterName, 'Show what would change, and write nothing')
            [CompletionResult]::new('--force', '--force', [CompletionResultType]::ParameterName, 'Replace OUT if it exists')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'qtool;formats' {
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'qtool;adapters' {
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'qtool;completions' {
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'qtool;quantize' {
            [CompletionResult]::new('-o', '-o', [CompletionResultType]::ParameterName, 'The same as OUT')
            [CompletionResult]::new('--output', '--output', [CompletionResultType]::ParameterName, 'The same as OUT')
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one')
            [CompletionResult]::new('--adapter', '--adapter', [CompletionResultType]::ParameterName, 'That GPU: part of a name, or an index, from `qtool adapters`')
            [CompletionResult]::new('--threads', '--threads', [CompletionResultType]::ParameterName, 'Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]')
            [CompletionResult]::new('--to', '--to', [CompletionResultType]::ParameterName, 'A base type, and a mix that gives sensitive tensors more bits; several, with commas')
            [CompletionResult]::new('--target-size', '--target-size', [CompletionResultType]::ParameterName, 'The best model within this size, such as 4.2GB or 4GiB; several, with commas')
            [CompletionResult]::new('--target-bpw', '--target-bpw', [CompletionResultType]::ParameterName, 'The best model within so many bits per weight')
            [CompletionResult]::new('--target-memory', '--target-memory', [CompletionResultType]::ParameterName, 'The best model that runs in this much memory with --context; several, with commas')
            [CompletionResult]::new('--candidates', '--candidates', [CompletionResultType]::ParameterName, 'The types that a size target chooses from [default: those that llama.cpp loads, but for nvfp4, the binary and the ternary]')
            [CompletionResult]::new('--like', '--like', [CompletionResultType]::ParameterName, 'The types that another file has')
            [CompletionResult]::new('--plan', '--plan', [CompletionResultType]::ParameterName, 'The types and shards of a plan from --save-plan')
            [CompletionResult]::new('--calibrate', '--calibrate', [CompletionResultType]::ParameterName, 'Run the model on this text, and round with error feedback; may be repeated, and a .jsonl holds conversations')
            [CompletionResult]::new('--save-text', '--save-text', [CompletionResultType]::ParameterName, 'Save what the model writes, for --calibrate with --parse-special')
            [CompletionResult]::new('--chunks', '--chunks', [CompletionResultType]::ParameterName, 'How many chunks of 512 tokens to calibrate on, shared among the texts [default: 32; with its own text, 128, or up to 512 on a fast card]')
            [CompletionResult]::new('--save-imatrix', '--save-imatrix', [CompletionResultType]::ParameterName, 'Write the importance matrix that calibration measures, or that several make together; with no --to, only that')
            [CompletionResult]::new('--imatrix', '--imatrix', [CompletionResultType]::ParameterName, 'An importance matrix from llama-imatrix or --save-imatrix, in either layout; several are merged')
            [CompletionResult]::new('--include-weights', '--include-weights', [CompletionResultType]::ParameterName, 'Use only the importance matrix''s entries with this in their name')
            [CompletionResult]::new('--exclude-weights', '--exclude-weights', [CompletionResultType]::ParameterName, 'Drop the importance matrix''s entries with this in their name')
            [CompletionResult]::new('--effort', '--effort', [CompletionResultType]::ParameterName, 'How hard to search for scales; fast does not search')
            [CompletionResult]::new('--tensor-type', '--tensor-type', [CompletionResultType]::ParameterName, 'The type of the tensors with a match in their name; the first rule that matches wins')
            [CompletionResult]::new('--tensor-type-file', '--tensor-type-file', [CompletionResultType]::ParameterName, 'A file of such rules, tried after those above')
            [CompletionResult]::new('--token-embedding-type', '--token-embedding-type', [CompletionResultType]::ParameterName, 'The type of the token embedding')
            [CompletionResult]::new('--output-tensor-type', '--output-tensor-type', [CompletionResultType]::ParameterName, 'The type of the output matrix, or of an embedding that is tied to it')
            [CompletionResult]::new('--lora', '--lora', [CompletionResultType]::ParameterName, 'Merge this LoRA adapter, a PEFT folder or a GGUF, into the model first; may be repeated')
            [CompletionResult]::new('--base', '--base', [CompletionResultType]::ParameterName, 'The model that IN is a LoRA adapter for')
            [CompletionResult]::new('--prune-layers', '--prune-layers', [CompletionResultType]::ParameterName, 'Drop these layers, and renumber the rest')
            [CompletionResult]::new('--override-kv', '--override-kv', [CompletionResultType]::ParameterName, 'Set a key; TYPE is int, float, bool or str')
            [CompletionResult]::new('--split-max-size', '--split-max-size', [CompletionResultType]::ParameterName, 'Write shards of at most this size')
            [CompletionResult]::new('--split-max-tensors', '--split-max-tensors', [CompletionResultType]::ParameterName, 'Write shards of at most so many tensors')
            [CompletionResult]::new('--only-shard', '--only-shard', [CompletionResultType]::ParameterName, 'Write only this shard, counted from 1')
            [CompletionResult]::new('--save-plan', '--save-plan', [CompletionResultType]::ParameterName, 'Write the plan, for --plan; with --dry-run, only that')
            [CompletionResult]::new('--max-buffer-size', '--max-buffer-size', [CompletionResultType]::ParameterName, 'Use fewer threads if their buffers, 4 MiB each, would take more than this')
            [CompletionResult]::new('--context', '--context', [CompletionResultType]::ParameterName, 'Count the memory that llama.cpp takes with a context of so many tokens')
            [CompletionResult]::new('--cache-type-k', '--cache-type-k', [CompletionResultType]::ParameterName, 'The type of the cache''s keys [default: f16]')
            [CompletionResult]::new('--cache-type-v', '--cache-type-v', [CompletionResultType]::ParameterName, 'The type of its values [default: f16]')
            [CompletionResult]::new('--force', '--force', [CompletionResultType]::ParameterName, 'Replace OUT if it exists')
            [CompletionResult]::new('--skip-existing', '--skip-existing', [CompletionResultType]::ParameterName, 'Go on past the outputs that are there already, from the same input and settings')
            [CompletionResult]::new('--dry-run', '--dry-run', [CompletionResultType]::ParameterName, 'Print the plan and write no model')
            [CompletionResult]::new('--best', '--best', [CompletionResultType]::ParameterName, 'Take the time for the best model: --self-calibrate, choosing each tensor''s type within a K or IQ preset''s size, correcting each matrix for those before it, and distilling the scales')
            [CompletionResult]::new('--keep-types', '--keep-types', [CompletionResultType]::ParameterName, 'With --best, keep the preset''s own types, as --pure, --like and --plan do')
            [CompletionResult]::new('--no-distill', '--no-distill', [CompletionResultType]::ParameterName, 'With --best, leave the scales as rounding chose them')
            [CompletionResult]::new('--probe', '--probe', [CompletionResultType]::ParameterName, 'Measure importance by running a short built-in sample through the model')
            [CompletionResult]::new('--equalize', '--equalize', [CompletionResultType]::ParameterName, 'Move scales between neighbouring tensors, so that the same bits lose less; it probes if nothing else gives importance. The original''s LoRA adapters then need converting [default: for q4_polar and turbo3]')
            [CompletionResult]::new('--no-equalize', '--no-equalize', [CompletionResultType]::ParameterName, 'Do not, and undo it if IN is equalized')
            [CompletionResult]::new('--parse-special', '--parse-special', [CompletionResultType]::ParameterName, 'Read the names of control tokens in that text as those tokens')
            [CompletionResult]::new('--self-calibrate', '--self-calibrate', [CompletionResultType]::ParameterName, 'Calibrate on text that the model writes itself, alone or beside --calibrate''s')
            [CompletionResult]::new('--no-self-calibrate', '--no-self-calibrate', [CompletionResultType]::ParameterName, 'With --best, take only --calibrate''s text')
            [CompletionResult]::new('--pure', '--pure', [CompletionResultType]::ParameterName, 'Give every matrix the base type, with no mix')
            [CompletionResult]::new('--leave-output-tensor', '--leave-output-tensor', [CompletionResultType]::ParameterName, 'Copy output.weight as it is')
            [CompletionResult]::new('--allow-requantize', '--allow-requantize', [CompletionResultType]::ParameterName, 'Let quantized tensors be quantized again, which loses quality twice')
            [CompletionResult]::new('--strict', '--strict', [CompletionResultType]::ParameterName, 'Refuse to fall back to another type where rows do not fit a block')
            [CompletionResult]::new('--mmproj', '--mmproj', [CompletionResultType]::ParameterName, 'Make the projector for pictures and sound, in place of the text model; --to is f16, bf16, f32 or q8_0 [default: f16]')
            [CompletionResult]::new('--mtp', '--mtp', [CompletionResultType]::ParameterName, 'Make a file of the draft (MTP) layers alone, for speculative decoding')
            [CompletionResult]::new('--no-provenance', '--no-provenance', [CompletionResultType]::ParameterName, 'Leave the names of the importance matrix and of its text out of the output')
            [CompletionResult]::new('--tensors-only', '--tensors-only', [CompletionResultType]::ParameterName, 'From safetensors, take just the tensors, under their own names')
            [CompletionResult]::new('--keep-split', '--keep-split', [CompletionResultType]::ParameterName, 'Write a shard for each file of the input')
            [CompletionResult]::new('--resume', '--resume', [CompletionResultType]::ParameterName, 'Keep the finished shards that came from the same input and plan, and replace the other shards of qtool''s; with --best, go on from the last saved layer')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            break
        }
        'qtool;inspect' {
            [CompletionResult]::new('--key', '--key', [CompletionResultType]::ParameterName, 'Print one value in full, and nothing else')
            [CompletionResult]::new('--filter', '--filter', [CompletionResultType]::ParameterName, 'Only the tensors and keys with a match in their name')
            [CompletionResult]::new('--tensor', '--tensor', [CompletionResultType]::ParameterName, 'One tensor''s statistics and histogram')
            [CompletionResult]::new('--block', '--block', [CompletionResultType]::ParameterName, 'One block of that tensor: its bytes, fields and decoded values')
            [CompletionResult]::new('--against', '--against', [CompletionResultType]::ParameterName, 'Each tensor''s error against this model, the worst first')
            [CompletionResult]::new('--max-error', '--max-error', [CompletionResultType]::ParameterName, 'Exit 1 if a tensor''s relative RMSE is above this, or cannot be measured')
            [CompletionResult]::new('--imatrix', '--imatrix', [CompletionResultType]::ParameterName, 'Also weigh each error by this importance matrix')
            [CompletionResult]::new('--text', '--text', [CompletionResultType]::ParameterName, 'Run both models on this text: KL divergence, top-token agreement and perplexity')
            [CompletionResult]::new('--chunks', '--chunks', [CompletionResultType]::ParameterName, 'How many chunks of 512 tokens to run [default: what the text has, up to 32]')
            [CompletionResult]::new('--max-kld', '--max-kld', [CompletionResultType]::ParameterName, 'Exit 1 if the mean KL divergence is above this')
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one')
            [CompletionResult]::new('--adapter', '--adapter', [CompletionResultType]::ParameterName, 'That GPU: part of a name, or an index, from `qtool adapters`')
            [CompletionResult]::new('--ggml', '--ggml', [CompletionResultType]::ParameterName, 'A llama.cpp whose types to know, and to decode with its own library')
            [CompletionResult]::new('--html', '--html', [CompletionResultType]::ParameterName, 'Also write a page with the sizes, and a map of types and errors by layer')
            [CompletionResult]::new('--context', '--context', [CompletionResultType]::ParameterName, 'Count the memory that llama.cpp takes with a context of so many tokens')
            [CompletionResult]::new('--cache-type-k', '--cache-type-k', [CompletionResultType]::ParameterName, 'The type of the cache''s keys [default: f16]')
            [CompletionResult]::new('--cache-type-v', '--cache-type-v', [CompletionResultType]::ParameterName, 'The type of its values [default: f16]')
            [CompletionResult]::new('--memory', '--memory', [CompletionResultType]::ParameterName, 'Exit 1 unless it fits in this much, such as 8GB; and give the longest context that does')
            [CompletionResult]::new('--tensors', '--tensors', [CompletionResultType]::ParameterName, 'List the tensors')
            [CompletionResult]::new('--metadata', '--metadata', [CompletionResultType]::ParameterName, 'List the keys, with long values shortened')
            [CompletionResult]::new('--stats', '--stats', [CompletionResultType]::ParameterName, 'Each tensor''s range, RMS, outliers, zeros and values that are not finite')
            [CompletionResult]::new('--check', '--check', [CompletionResultType]::ParameterName, 'Read every weight, and exit 1 for whatever llama.cpp would reject or a user would regret')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            break
        }
        'qtool;eval' {
            [CompletionResult]::new('--text', '--text', [CompletionResultType]::ParameterName, 'Text to run them on; may be repeated. A .jsonl holds conversations, of which the assistant''s turns are judged')
            [CompletionResult]::new('--prompt', '--prompt', [CompletionResultType]::ParameterName, 'In place of measuring, print the likeliest continuation of this')
            [CompletionResult]::new('--tokens', '--tokens', [CompletionResultType]::ParameterName, 'The most tokens to write after the prompt [default: 32, or 1024 with --chat]')
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Where to run the model on text; auto takes a real GPU if there is one, and never a software one')
            [CompletionResult]::new('--adapter', '--adapter', [CompletionResultType]::ParameterName, 'That GPU: part of a name, or an index, from `qtool adapters`')
            [CompletionResult]::new('--threads', '--threads', [CompletionResultType]::ParameterName, 'Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]')
            [CompletionResult]::new('--lora', '--lora', [CompletionResultType]::ParameterName, 'Apply this LoRA adapter, a PEFT folder or a GGUF, to every model; may be repeated')
            [CompletionResult]::new('--context', '--context', [CompletionResultType]::ParameterName, 'The tokens in a chunk [default: 512, and up to 2048 of a conversation]')
            [CompletionResult]::new('--chunks', '--chunks', [CompletionResultType]::ParameterName, 'How many chunks or conversations to run [default: what each text has, up to 16,384 tokens or 32 conversations]')
            [CompletionResult]::new('--first-tokens', '--first-tokens', [CompletionResultType]::ParameterName, 'Also try this many tokens as the first of a text, and count those that lose their attention sink')
            [CompletionResult]::new('--max-kld', '--max-kld', [CompletionResultType]::ParameterName, 'Exit 1 if a model''s mean KL divergence on a text is above this')
            [CompletionResult]::new('--cache-type-k', '--cache-type-k', [CompletionResultType]::ParameterName, 'Store the compared models'' keys in this type; with no OTHER, compare the original with itself')
            [CompletionResult]::new('--cache-type-v', '--cache-type-v', [CompletionResultType]::ParameterName, 'The same for their values')
            [CompletionResult]::new('--ggml', '--ggml', [CompletionResultType]::ParameterName, 'Also run the models in this llama.cpp, and exit 1 if it is clearly worse than qtool. Types that only it has can then be read')
            [CompletionResult]::new('--activations', '--activations', [CompletionResultType]::ParameterName, 'What quantized matrices multiply: int8 rounds their inputs as llama.cpp does on a CPU')
            [CompletionResult]::new('--markdown', '--markdown', [CompletionResultType]::ParameterName, 'Write tables for a model card')
            [CompletionResult]::new('--csv', '--csv', [CompletionResultType]::ParameterName, 'Write a line for each model and text')
            [CompletionResult]::new('--html', '--html', [CompletionResultType]::ParameterName, 'Write one self-contained page that plots divergence against size')
            [CompletionResult]::new('--chat', '--chat', [CompletionResultType]::ParameterName, 'Give the prompt as a user''s turn, through the model''s chat template, and print the answer')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            break
        }
        'qtool;verify' {
            [CompletionResult]::new('--format', '--format', [CompletionResultType]::ParameterName, 'Only these formats')
            [CompletionResult]::new('--op', '--op', [CompletionResultType]::ParameterName, 'Only these ops')
            [CompletionResult]::new('--activations', '--activations', [CompletionResultType]::ParameterName, 'What the weights are multiplied by; int8 and f16 round the activations first')
            [CompletionResult]::new('--kernel', '--kernel', [CompletionResultType]::ParameterName, 'The manifest of a shader or harness of your own, or a folder of them; may be repeated. Their commands are run')
            [CompletionResult]::new('--ggml', '--ggml', [CompletionResultType]::ParameterName, 'The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated. Or a TOML file with that and rules')
            [CompletionResult]::new('--backend', '--backend', [CompletionResultType]::ParameterName, 'Only these of ggml''s back ends, such as cpu, vulkan, cuda or metal [default: each that has a device]')
            [CompletionResult]::new('--tuning', '--tuning', [CompletionResultType]::ParameterName, 'Run qtool''s kernels with the tuning that `bench --tune` saved')
            [CompletionResult]::new('--timeout', '--timeout', [CompletionResultType]::ParameterName, 'How long a build, a shader, or one answer from a back end or a harness may take')
            [CompletionResult]::new('--adapter', '--adapter', [CompletionResultType]::ParameterName, 'Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]')
            [CompletionResult]::new('--init', '--init', [CompletionResultType]::ParameterName, 'Draft a manifest beside each of these shaders that has none, and verify those')
            [CompletionResult]::new('--case', '--case', [CompletionResultType]::ParameterName, 'Only the cases of these names')
            [CompletionResult]::new('--shape', '--shape', [CompletionResultType]::ParameterName, 'Try these shapes in place of the suite; for scores and attention, keys by head size')
            [CompletionResult]::new('--seed', '--seed', [CompletionResultType]::ParameterName, 'The seed of the cases'' data')
            [CompletionResult]::new('--junit', '--junit', [CompletionResultType]::ParameterName, 'Also write a JUnit XML report')
            [CompletionResult]::new('--markdown', '--markdown', [CompletionResultType]::ParameterName, 'Also write the verdict and the tables as Markdown')
            [CompletionResult]::new('--export-cases', '--export-cases', [CompletionResultType]::ParameterName, 'Write the cases to this new folder, for a device that qtool cannot run on, and run nothing')
            [CompletionResult]::new('--check-outputs', '--check-outputs', [CompletionResultType]::ParameterName, 'Judge the outputs that such a device has added to that folder')
            [CompletionResult]::new('--precision', '--precision', [CompletionResultType]::ParameterName, 'Judge every kernel as one that rounds like this [default: as its manifest says; mixed for ggml]')
            [CompletionResult]::new('--atol', '--atol', [CompletionResultType]::ParameterName, 'A result passes if |got - want| <= atol + rtol * size')
            [CompletionResult]::new('--rtol', '--rtol', [CompletionResultType]::ParameterName, 'The size is the block''s largest weight for dequant, and norm(row) * norm(input) for sums')
            [CompletionResult]::new('--nmse', '--nmse', [CompletionResultType]::ParameterName, 'The limit on a case''s squared error, as a share of its squared results')
            [CompletionResult]::new('--tolerances', '--tolerances', [CompletionResultType]::ParameterName, 'A TOML file that sets those three by op and format; the flags win over it')
            [CompletionResult]::new('--fail-on-skip', '--fail-on-skip', [CompletionResultType]::ParameterName, 'Fail if any case is skipped, cut down, expected to fail or given a wider tolerance')
            [CompletionResult]::new('--forward', '--forward', [CompletionResultType]::ParameterName, 'Only the kernels that qtool runs whole models with, which a run of the whole suite includes')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            break
        }
        'qtool;bench' {
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Where to run models; on the CPU, no kernels are timed. Auto takes the first adapter')
            [CompletionResult]::new('--format', '--format', [CompletionResultType]::ParameterName, 'Only these formats')
            [CompletionResult]::new('--op', '--op', [CompletionResultType]::ParameterName, 'Only these ops')
            [CompletionResult]::new('--activations', '--activations', [CompletionResultType]::ParameterName, 'What the weights are multiplied by; int8 and f16 round the activations first')
            [CompletionResult]::new('--kernel', '--kernel', [CompletionResultType]::ParameterName, 'The manifest of a shader or harness of your own, or a folder of them; may be repeated. Their commands are run')
            [CompletionResult]::new('--ggml', '--ggml', [CompletionResultType]::ParameterName, 'The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated. Or a TOML file with that and rules')
            [CompletionResult]::new('--backend', '--backend', [CompletionResultType]::ParameterName, 'Only these of ggml''s back ends, such as cpu, vulkan, cuda or metal [default: each that has a device]')
            [CompletionResult]::new('--tuning', '--tuning', [CompletionResultType]::ParameterName, 'Run qtool''s kernels with the tuning that `bench --tune` saved')
            [CompletionResult]::new('--timeout', '--timeout', [CompletionResultType]::ParameterName, 'How long a build, a shader, or one answer from a back end or a harness may take')
            [CompletionResult]::new('--adapter', '--adapter', [CompletionResultType]::ParameterName, 'Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]')
            [CompletionResult]::new('--shape', '--shape', [CompletionResultType]::ParameterName, 'Matrix shapes; for scores and attention, keys by head size')
            [CompletionResult]::new('--tokens', '--tokens', [CompletionResultType]::ParameterName, 'Tokens at once, up to 8 for matvec and swiglu; for scores, query heads that share the keys')
            [CompletionResult]::new('--tune', '--tune', [CompletionResultType]::ParameterName, 'Search for the best tuning of qtool''s kernels on this card, for the selected cases, and save it')
            [CompletionResult]::new('--context', '--context', [CompletionResultType]::ParameterName, 'Run each test after so many tokens [default: 0,4096, and 16384 for the standard models]')
            [CompletionResult]::new('--prompt-tokens', '--prompt-tokens', [CompletionResultType]::ParameterName, 'The tokens of the prompt that it reads [default: 512]')
            [CompletionResult]::new('--generate-tokens', '--generate-tokens', [CompletionResultType]::ParameterName, 'The tokens that it generates [default: 128]')
            [CompletionResult]::new('--cache-type-k', '--cache-type-k', [CompletionResultType]::ParameterName, 'The type of its cache''s keys [default: f16]')
            [CompletionResult]::new('--cache-type-v', '--cache-type-v', [CompletionResultType]::ParameterName, 'The type of its cache''s values [default: f16]')
            [CompletionResult]::new('--compare', '--compare', [CompletionResultType]::ParameterName, 'Set saved runs side by side, and time nothing')
            [CompletionResult]::new('--label', '--label', [CompletionResultType]::ParameterName, 'What the reports call the run [default: its card''s name]. With --compare, give one for each file')
            [CompletionResult]::new('--against', '--against', [CompletionResultType]::ParameterName, 'The old version of what --kernel or --ggml names. Times both in turns, and exits 1 if a case has become slower')
            [CompletionResult]::new('--baseline', '--baseline', [CompletionResultType]::ParameterName, 'Exit 1 if a case is slower than in this saved run, and 2 if the times are too noisy to tell')
            [CompletionResult]::new('--max-regression', '--max-regression', [CompletionResultType]::ParameterName, 'How much slower a case may be [default: 5]. With --compare, holds the other runs to the first')
            [CompletionResult]::new('--html', '--html', [CompletionResultType]::ParameterName, 'Write one self-contained page with charts')
            [CompletionResult]::new('--charts', '--charts', [CompletionResultType]::ParameterName, 'Write each chart there, as an SVG that stands alone')
            [CompletionResult]::new('--save', '--save', [CompletionResultType]::ParameterName, 'Save the run, for --baseline and --compare')
            [CompletionResult]::new('--markdown', '--markdown', [CompletionResultType]::ParameterName, 'Write the tables as Markdown')
            [CompletionResult]::new('--csv', '--csv', [CompletionResultType]::ParameterName, 'Write a line for each result')
            [CompletionResult]::new('--junit', '--junit', [CompletionResultType]::ParameterName, 'Write a JUnit XML report, with a test for each case')
            [CompletionResult]::new('--precision', '--precision', [CompletionResultType]::ParameterName, 'Judge every kernel as one that rounds like this [default: as its manifest says; mixed for ggml]')
            [CompletionResult]::new('--atol', '--atol', [CompletionResultType]::ParameterName, 'A result passes if |got - want| <= atol + rtol * size')
            [CompletionResult]::new('--rtol', '--rtol', [CompletionResultType]::ParameterName, 'The size is the block''s largest weight for dequant, and norm(row) * norm(input) for sums')
            [CompletionResult]::new('--nmse', '--nmse', [CompletionResultType]::ParameterName, 'The limit on a case''s squared error, as a share of its squared results')
            [CompletionResult]::new('--tolerances', '--tolerances', [CompletionResultType]::ParameterName, 'A TOML file that sets those three by op and format; the flags win over it')
            [CompletionResult]::new('--quick', '--quick', [CompletionResultType]::ParameterName, 'Only the main figures: two models with no context, and each format at one shape')
            [CompletionResult]::new('--wall-clock', '--wall-clock', [CompletionResultType]::ParameterName, 'Time shaders by the host''s clock, submission included, and not by the GPU''s timestamps')
            [CompletionResult]::new('--cpu', '--cpu', [CompletionResultType]::ParameterName, 'Time the CPU''s encoders and decoders instead')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object on stdout, and nothing else')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Show no progress; results, warnings and errors remain')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            break
        }
        'qtool;help' {
            [CompletionResult]::new('release', 'release', [CompletionResultType]::ParameterValue, 'Make a folder that is ready for the Hugging Face Hub: a ladder of quantized files, checked and judged, and their card')
            [CompletionResult]::new('edit', 'edit', [CompletionResultType]::ParameterValue, 'Change the keys of a GGUF, such as its chat template or a token, and leave its tensors as they are')
            [CompletionResult]::new('formats', 'formats', [CompletionResultType]::ParameterValue, 'List the formats and presets: bits per weight, typical error, and which runtimes load them')
            [CompletionResult]::new('adapters', 'adapters', [CompletionResultType]::ParameterValue, 'List the GPUs that verify and bench can use')
            [CompletionResult]::new('completions', 'completions', [CompletionResultType]::ParameterValue, 'Print a completion script for a shell')
            [CompletionResult]::new('quantize', 'quantize', [CompletionResultType]::ParameterValue, 'Quantize a GGUF or Hugging Face model, or turn a quantized one back into floats')
            [CompletionResult]::new('inspect', 'inspect', [CompletionResultType]::ParameterValue, 'Show what is in a model, check it, or compare it with its original')
            [CompletionResult]::new('eval', 'eval', [CompletionResultType]::ParameterValue, 'Run models on text, and say how far each is from the original')
            [CompletionResult]::new('verify', 'verify', [CompletionResultType]::ParameterValue, 'Run kernels and compare their results with the CPU decoders')
            [CompletionResult]::new('bench', 'bench', [CompletionResultType]::ParameterValue, 'Measure a GPU''s tokens a second, and time kernels against its memory''s speed')
            [CompletionResult]::new('help', 'help', [CompletionResultType]::ParameterValue, 'Print this message or the help of the given subcommand(s)')
            break
        }
        'qtool;help;release' {
            break
        }
        'qtool;help;edit' {
            break
        }
        'qtool;help;formats' {
            break
        }
        'qtool;help;adapters' {
            break
        }
        'qtool;help;completions' {
            break
        }
        'qtool;help;quantize' {
            break
        }
        'qtool;help;inspect' {
            break
        }
        'qtool;help;eval' {
            break
        }
        'qtool;help;verify' {
            break
        }
        'qtool;help;bench' {
            break
        }
        'qtool;help;help' {
            break
        }
    })

    $completions.Where{ $_.CompletionText -like "$wordToComplete*" } |
        Sort-Object -Property ListItemText
}
