"""Runs LLVM. Only workers import it, since LLVM aborts on what it cannot compile."""

import llvmlite.binding as llvm

# The emitter has put instructions in order, and LLVM's reordering makes register tiles spill.
llvm.set_option("edgec", "-enable-misched=false")
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def compile_modules(sources: list[str], triple: str, cpu: str, features: str, assembly: bool) -> bytes | str:
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )
    module, *others = map(llvm.parse_assembly, sources)
    for part in (module, *others):
        part.triple, part.data_layout = triple, str(machine.target_data)
    for other in others:
        names = [value.name for value in (*other.functions, *other.global_variables) if not value.is_declaration]
        module.link_in(other)
        for value in (*module.functions, *module.global_variables):
            if value.name in names:
                value.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    if others or triple.startswith("nvptx"):
        passes = builder.getModulePassManager()
    else:
        # The emitter has already shared and hoisted what it should. More passes would reassociate its sums and
        # merge its zips into table lookups.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    result: bytes | str = machine.emit_assembly(module) if assembly else machine.emit_object(module)
    return result
