/* pmuctl: answers questions about what pmud recorded. */
#include "base/file.h"
#include "binary/binary.h"
#include "loads.h"
#include "options.h"
#include "web/worker.h"

static const struct verb *const verbs[] = {
	&verb_status, /* the default */
	&verb_query,   &verb_branches, &verb_memory, &verb_annotate, &verb_counters, &verb_diff,
	&verb_changes, &verb_sql,      &verb_record, &verb_export,   &verb_import,   &verb_events,
	&verb_doctor,  &verb_boost,    &verb_pause,  &verb_resume,   &verb_web,      &verb_vacuum,
	&verb_verify,  &verb_push,     NULL,
};

int main(int argc, char **argv)
{
	if (binary_helper_requested(argc, argv))
		binary_helper_main();
	if (!file_reserve_standard())
		return EXIT_FAILURE;
	if (loads_requested(argc, argv))
		return loads_main(argc, argv);

	const struct verb *const *offered = worker_take_over(&argc, &argv) ?: verbs;
	CLEANUP(output_deinit) struct output out;
	CLEANUP(invocation_deinit)
	struct invocation call = { .selection = SELECTION_ALL, .out = &out };
	struct error err = { 0 };
	int r;

	output_init(&out);
	r = invocation_parse(&call, offered, argc, argv, &err);
	if (r > 0)
		r = call.verb->run(&call, &err);
	if (r < 0 || output_finish(&out, &err) < 0) {
		output_diagnose(err.message);
		return EXIT_FAILURE;
	}
	return r;
}
