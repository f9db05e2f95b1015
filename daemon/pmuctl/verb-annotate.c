/* pmuctl annotate: a function's source and instructions, with what was counted beside them. */
#include <fcntl.h>
#include <inttypes.h>

#include "listing.h"
#include "query/place.h"
#include "verb.h"

#define FUNCTIONS_SHOWN 10
#define BUILD_ID_SHOWN 12

/* ---- JSON: a key is left out where nothing of its kind was recorded ---- */

static void set_branches(json_object *object, const struct query *query,
			 const struct listing_row *row)
{
	json_object *targets;

	json_set_count(object, "taken", row->counts.taken);
	if (row->counts.judged > 0)
		json_set_count(object, "mispredicted", row->counts.mispredicted);
	targets = json_set_array(object, "targets");
	for (size_t i = 0; i < row->n_targets; i++) {
		json_object *target = json_append_object(targets);

		json_set_place(target, query, row->targets[i].frame);
		json_set_count(target, "count", row->targets[i].count);
		if (row->counts.judged > 0)
			json_set_count(target, "mispredicted", row->targets[i].mispredicted);
	}
}

static void set_block(json_object *object, const struct annotation *annotation,
		      const struct listing_counts *counts)
{
	json_object *counters = NULL;

	json_set_count(object, "count", counts->ended);
	if (counts->timed > 0) {
		json_set_count(object, "cycles", counts->cycles);
		json_set_count(object, "timed", counts->timed);
	}
	for (size_t i = 0; i < annotation->n_counters; i++) {
		if (counts->counters[i].passes == 0)
			continue;
		counters = counters ?: json_set_array(object, "counters");

		json_object *counter = json_append_object(counters);

		json_set_text(counter, "event", annotation->counters[i]);
		json_set_count(counter, "count", counts->counters[i].sum);
		json_set_count(counter, "passes", counts->counters[i].passes);
		json_set_count(counter, "saturated", counts->counters[i].saturated);
	}
}

static void set_ops(json_object *object, const struct listing_counts *counts)
{
	json_set_count(object, "samples", counts->ops);
	json_set_count(object, "latency_sum", counts->op_latency);
	json_set_count(object, "branches", counts->op_branches);
	json_set_count(object, "taken", counts->op_taken);
	json_set_count(object, "mispredicted", counts->op_mispredicted);
}

static void set_loads(json_object *object, const struct listing_counts *counts)
{
	json_object *levels;

	json_set_count(object, "samples", counts->loads);
	json_set_count(object, "latency_sum", counts->latency);
	json_set_count(object, "timed", counts->timed_loads);
	levels = json_set_array(object, "levels");
	for (unsigned level = 0; level < LISTING_LEVELS; level++) {
		for (unsigned hit = 0; hit < 2; hit++) {
			if (counts->levels[hit][level] == 0)
				continue;

			json_object *entry = json_append_object(levels);

			json_set_text(entry, "level", memory_level_name(level));
			json_set_bool(entry, "hit", hit && level != LEVEL_UNKNOWN);
			json_set_count(entry, "samples", counts->levels[hit][level]);
		}
	}
}

static void set_code(struct output *out, json_object *object, const struct query *query,
		     const struct listing_row *row)
{
	const char *target = row->target != 0 ? place_label(out, query, row->target) : "";

	json_set_count(object, "size", row->size);
	json_set_text(object, "mnemonic", row->mnemonic);
	json_set_text(object, "operands",
		      row->mnemonic ? output_format(out, "%s%s", row->operands, target) : NULL);
	if (row->target != 0)
		json_set_place(json_set_object(object, "target"), query, row->target);
	if (row->referent)
		json_set_text(object, "refers_to", listing_referent(out, row));
	if (row->inlined)
		json_set_text(object, "inlined",
			      demangle(row->inlined, true, &(struct demangled){ 0 }));
	if (row->line.path) {
		json_set_text(object, "file", row->line.path);
		json_set_count(object, "line", row->line.number);
		json_set_text(object, "source", row->source);
	}
}

static void add_row(struct output *out, json_object *rows, const struct annotation *annotation,
		    const struct listing_row *row)
{
	const struct listing_counts *counts = &row->counts;
	json_object *object = json_append_object(rows);

	json_set_text(object, "offset", output_format(out, "0x%" PRIx64, row->address));
	if (row->size > 0)
		set_code(out, object, annotation->query, row);
	json_set_count(object, "samples", counts->samples);
	json_set_count(object, "weight", counts->weight);
	if (counts->executed > 0)
		json_set_count(object, "executed", counts->executed);
	if (counts->taken > 0)
		set_branches(object, annotation->query, row);
	if (counts->ended > 0)
		set_block(json_set_object(object, "block"), annotation, counts);
	if (counts->ops > 0)
		set_ops(json_set_object(object, "ops"), counts);
	if (counts->loads > 0)
		set_loads(json_set_object(object, "loads"), counts);
	if (counts->stores > 0)
		json_set_count(json_set_object(object, "stores"), "samples", counts->stores);
}

static void add_function(struct output *out, json_object *functions,
			 const struct annotation *annotation, const struct listing *listing)
{
	json_object *object = json_append_object(functions), *array;

	json_set_place(object, annotation->query, listing->function->frame);
	json_set_count(object, "samples", listing->function->samples);
	json_set_count(object, "weight", listing->function->weight);
	json_set_bool(object, "disassembled", listing->has_code);
	array = json_set_array(object, "notes");
	for (size_t i = 0; i < listing->n_notes; i++)
		json_append_text(array, listing->notes[i]);
	array = json_set_array(object, "instructions");
	for (size_t i = 0; i < listing->n_rows; i++)
		add_row(out, array, annotation, &listing->rows[i]);
}

static void set_totals(struct output *out, const struct annotation *annotation)
{
	json_set_coverage(out, annotation->query);
	json_set_text(out->json, "event", annotation->event);
	json_set_bool(out->json, "precise", annotation->exact);
	json_set_count(out->json, "samples", annotation->samples);
	json_set_count(out->json, "weight", annotation->weight);
	json_set_text(out->json, "weight_unit", annotation->event ? annotation->unit : NULL);
	json_set_count(out->json, "scope_weight", annotation->scope_weight);
	json_set_count(out->json, "imprecise_left_out", annotation->left_out);
}

/* ---- Text ---- */

static void print_precision(struct output *out, const struct annotation *annotation)
{
	const char *text;

	if (!annotation->event || !out->legend)
		return;
	if (!annotation->exact)
		text = "skid: each may lie some instructions past the one that caused it";
	else if (annotation->left_out > 0)
		text = output_format(out, "are exact; %s that skid are left out",
				     format_count(annotation->left_out).text);
	else
		text = "are exact";
	output_paragraph(out, STYLE_FAINT, 0,
			 output_format(out, "Samples of %s %s.", annotation->event, text));
}

static void print_title(struct output *out, const struct annotation *annotation,
			const struct listing *listing)
{
	const struct annotated_function *function = listing->function;
	struct place place;

	place_describe(&annotation->query->names, function->frame, &place);
	output_print(out, STYLE_STRONG, "%s", place.label);
	if (place.binary)
		output_print(out, STYLE_PLAIN, "  %s", place.binary);
	if (place.symbol && place.has_offset)
		output_print(out, STYLE_FAINT, "  at 0x%" PRIx64, place.offset);
	if (place.build_id)
		output_print(out, STYLE_FAINT, "  build %.*s", BUILD_ID_SHOWN, place.build_id);
	output_newline(out);
	if (function->samples > 0)
		output_line(out, STYLE_PLAIN, "%s sample%s, %s of the selection",
			    format_count(function->samples).text, function->samples > 1 ? "s" : "",
			    format_share(function->weight, annotation->scope_weight).text);
	for (size_t i = 0; i < listing->n_notes; i++)
		output_paragraph(out, STYLE_PLAIN, 2, output_format(out, "%s.", listing->notes[i]));
	output_newline(out);
}

static void warn_of_nothing(struct output *out, const struct annotation *annotation)
{
	if (annotation->only_callers)
		output_warn(out, "No samples in the function itself, only in those that it calls: "
				 "'pmuctl query --symbol' names them.");
	else
		warn_empty(out, annotation->query, "samples");
}

/* Other builds beside the one that is installed get counts by offset; only alone are they refused.
 */
static int answer(struct output *out, struct annotation *annotation, size_t count,
		  struct error *err)
{
	json_object *functions = json_set_array(out->json, "functions");
	const char *mismatch = NULL;
	bool any_code = false;
	uint32_t columns = 0;

	print_coverage(out, annotation->query,
		       output_format(out, "%s samples", format_count(annotation->samples).text));
	print_precision(out, annotation);
	for (size_t i = 0; i < count; i++) {
		CLEANUP(listing_freep) struct listing *listing = NULL;
		int r = listing_new(annotation, &annotation->functions[i], &listing, err);

		if (r < 0)
			return r;
		any_code |= listing->has_code;
		if (listing->mismatch && !mismatch)
			mismatch = output_format(out, "%s", listing->mismatch);
		if (out->json_mode != JSON_OFF) {
			add_function(out, functions, annotation, listing);
			continue;
		}
		if (out->legend || i > 0)
			output_newline(out);
		print_title(out, annotation, listing);
		print_listing(out, annotation, listing, &columns);
	}
	print_listing_key(out, columns);
	return mismatch && !any_code ? error_set(err, -ESTALE, "%s", mismatch) : 0;
}

static int run_annotate(struct invocation *call, struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	CLEANUP(annotation_freep) struct annotation *annotation = NULL;
	size_t limit = FUNCTIONS_SHOWN;
	int r;

	if (!selection_has(&call->selection, KEY_SYMBOL))
		return error_set(err, -EINVAL,
				 "Name a function: pmuctl annotate --symbol NAME; 'pmuctl query' "
				 "lists the hottest");
	r = option_limit(call, &limit, err);
	if (r >= 0)
		r = invocation_open_source(call, &source, err);
	if (r >= 0)
		r = annotation_new(source, &call->selection, &annotation, err);
	if (r < 0)
		return r;
	set_totals(call->out, annotation);
	tell_of_missing(call->out, annotation->query);
	if (annotation->n_functions == 0) {
		json_set_array(call->out->json, "functions");
		warn_of_nothing(call->out, annotation);
		return 0;
	}
	if (annotation->n_functions > limit)
		output_warn(call->out,
			    "Showing the hottest %zu of %zu functions; --limit 0 shows all.", limit,
			    annotation->n_functions);
	return answer(call->out, annotation, MIN(limit, annotation->n_functions), err);
}

const struct verb verb_annotate = {
	.name = "annotate",
	.summary = "Show a function's source and instructions, with what was counted at each",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "limit", 'n', "N", "Show at most N functions (default: 10; 0: all)" },
			{ 0 },
		},
	.run = run_annotate,
};
