#include "flame.h"

#include <inttypes.h>
#include <math.h>

#include "../kin.h"
#include "../report.h"
#include "../sides.h"
#include "query/flame.h"

struct answer {
	struct output *out;
	struct sides sides;
	struct flame flame;
};

static void answer_deinit(struct answer *answer)
{
	flame_deinit(&answer->flame);
	for (enum side side = 0; side < N_SIDES; side++)
		query_freep(&answer->flame.comparison.sides[side].query);
	sides_deinit(&answer->sides);
}

/* ---- Frames ---- */

static void set_frame(const struct answer *answer, json_object *object,
		      const struct flame_label *label)
{
	static const char *const kinds[FRAME_DATA + 1] = {
		[FRAME_NATIVE] = "native", [FRAME_KERNEL] = "kernel", [FRAME_JIT] = "jit",
		[FRAME_PYTHON] = "python", [FRAME_MARKER] = "marker",
	};
	const struct comparison *comparison = &answer->flame.comparison;
	struct kin kin = { .query = comparison->sides[SIDE_NEW].query, .function = label->key.id };

	if (label->key.is_group) {
		const char *name = dictionary_string(&comparison->lineage.names, label->key.id);

		json_set_text(object, "kind", "group");
		json_set_text(object, "name", name[0] != '\0' ? name : NULL);
		return;
	}
	if (flame_compares(&answer->flame))
		kin = *lineage_kin(&comparison->lineage, label->key.id);
	json_set_text(object, "kind",
		      kinds[dictionary_frame(&kin.query->names, kin.function)->kind] ?: "native");
	json_set_kin(object, &kin);
}

static void set_frames(const struct answer *answer)
{
	json_object *frames = json_set_array(answer->out->json, "frames");

	HASHMAP_FOREACH(const struct flame_label, label, &answer->flame.labels) {
		set_frame(answer, json_append_object(frames), label);
		json_seal_last(frames, output_json_flags(answer->out));
	}
}

/* ---- Nodes ---- */

enum figure {
	NODE_PARENT,
	NODE_FRAME,
	NODE_SAMPLES,
	NODE_WEIGHT,
	NODE_CORES,
	NODE_SIGNIFICANT,
};

/* Each route agrees with its verb, and `diff` makes up for lost samples where `query` does not. */
static double cores_of(const struct flame *flame, enum side side, const struct tally *tally)
{
	const struct comparison *comparison = &flame->comparison;

	return flame_compares(flame) ? comparison_cores(comparison, side, tally)
				     : tally_cores(comparison->sides[side].query, tally);
}

static void write_cell(FILE *file, const struct flame *flame, const struct flame_node *node,
		       enum figure column, enum side side)
{
	const struct tally *total = &node->total[side];
	bool is_root = node->key.label == ID_UNKNOWN;
	double cores = column == NODE_CORES ? cores_of(flame, side, total) : 0;

	if ((is_root && column <= NODE_FRAME) || !isfinite(cores))
		fputs("null", file);
	else if (column <= NODE_FRAME)
		fprintf(file, "%" PRIu32,
			column == NODE_PARENT ? node->key.parent : node->key.label);
	else if (column == NODE_CORES)
		fprintf(file, "%.6g", cores);
	else if (column == NODE_SIGNIFICANT)
		fputs(node->significant ? "true" : "false", file);
	else
		fprintf(file, "%" PRIu64, column == NODE_SAMPLES ? total->samples : total->weight);
}

/* As text, since an object for each of millions of numbers would take gigabytes. */
static void set_column(json_object *nodes, const char *key, const struct flame *flame,
		       enum figure column, enum side side)
{
	json_object *array = json_set_array(nodes, key);
	char *text = NULL, separator = '[';
	size_t size;
	FILE *file = must(open_memstream(&text, &size));

	HASHMAP_FOREACH(const struct flame_node, node, &flame->nodes) {
		fputc(separator, file);
		write_cell(file, flame, node, column, side);
		separator = ',';
	}
	fputc(']', file);

	bool failed = ferror(file);

	must(fclose(file) == 0 && !failed ? text : NULL);
	json_object_set_serializer(array, json_object_userdata_to_json_string, text,
				   json_object_free_userdata);
}

static void set_side(const struct answer *answer, enum side side, json_object *object)
{
	const struct compared_side *own = &answer->flame.comparison.sides[side];
	struct output *out = answer->out;
	json_object *root = out->json;

	out->json = object;
	json_set_coverage(out, own->query);
	json_set_count(object, "scope_weight", own->sums.scope.weight);
	out->json = root;
}

static void warn(const struct answer *answer)
{
	const struct comparison *comparison = &answer->flame.comparison;
	const struct compared_side *own = &comparison->sides[SIDE_NEW];
	struct output *out = answer->out;
	struct error why;

	if (!flame_compares(&answer->flame)) {
		if (own->sums.selected.samples == 0)
			warn_empty(out, own->query, "samples");
		warn_of_samples(out, own->query, &own->sums);
	} else if (sides_have_samples(comparison, out, &why)) {
		sides_warn(&answer->sides, comparison, out);
	} else {
		output_warn(out, "%s", why.message);
	}
}

static void set_answer(const struct answer *answer)
{
	const struct flame *flame = &answer->flame;
	json_object *root = answer->out->json, *nodes = json_set_object(root, "nodes");

	set_side(answer, SIDE_NEW, root);
	set_frames(answer);
	set_column(nodes, "parent", flame, NODE_PARENT, SIDE_NEW);
	set_column(nodes, "frame", flame, NODE_FRAME, SIDE_NEW);
	set_column(nodes, "samples", flame, NODE_SAMPLES, SIDE_NEW);
	set_column(nodes, "weight", flame, NODE_WEIGHT, SIDE_NEW);
	set_column(nodes, "cores", flame, NODE_CORES, SIDE_NEW);
	if (!flame_compares(flame))
		return;
	json_set_bool(root, "per_host", flame->comparison.per_host);
	set_side(answer, SIDE_BASE, json_set_object(root, "base"));
	set_column(nodes, "base_samples", flame, NODE_SAMPLES, SIDE_BASE);
	set_column(nodes, "base_weight", flame, NODE_WEIGHT, SIDE_BASE);
	set_column(nodes, "base_cores", flame, NODE_CORES, SIDE_BASE);
	set_column(nodes, "significant", flame, NODE_SIGNIFICANT, SIDE_NEW);
}

/* ---- The verbs ---- */

static int read_grouping(struct invocation *call, struct grouping *grouping, struct error *err)
{
	int r = option_grouping(call, NULL, grouping, NULL, err);

	if (r >= 0 && grouping->count > 0 &&
	    (grouping->count > 1 || key_is_number(grouping->keys[0]) ||
	     grouping->keys[0] > KEY_LABEL))
		return error_set(
			err, -EINVAL,
			"--by: Use one of comm, exe, unit, cgroup, container, pod, namespace, hostname, host or label");
	return r;
}

static int run_flame(struct invocation *call, struct error *err)
{
	CLEANUP(answer_deinit) struct answer answer = { .out = call->out };
	struct comparison *comparison = &answer.flame.comparison;
	struct sides *sides = &answer.sides;
	enum side first = call->verb == &verb_flame_diff ? SIDE_BASE : SIDE_NEW;
	int r = read_grouping(call, &answer.flame.grouping, err);

	sides->selections[SIDE_NEW] = call->selection;
	if (r >= 0 && first == SIDE_BASE)
		r = sides_open(sides, call, err);
	else if (r >= 0)
		r = invocation_open_source(call, &sides->sources[SIDE_NEW], err);
	comparison->kinship = sides->kinship;
	for (enum side side = first; r >= 0 && side < N_SIDES; side++)
		r = query_new(sides->sources[side], &sides->selections[side],
			      TABLE_BIT(TABLE_SAMPLES), EVENTS_SAMPLED,
			      &comparison->sides[side].query, err);
	if (r >= 0)
		r = flame_build(&answer.flame, err);
	if (r < 0)
		return r;
	set_answer(&answer);
	warn(&answer);
	return 0;
}

const struct verb verb_flame = {
	.name = "flame",
	.selects = true,
	.reads_fleet = true,
	.options = (const struct verb_option[]){ { .name = "by", .value = "KEY" }, { 0 } },
	.run = run_flame,
};

const struct verb verb_flame_diff = {
	.name = "flame-diff",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ .name = "by", .value = "KEY" },
			{ .name = "split", .value = "TIME" },
			{ .name = "base-since", .value = "TIME" },
			{ .name = "base-until", .value = "TIME" },
			{ .name = "base-build", .value = "ID" },
			{ .name = "base-unit", .value = "UNIT" },
			{ .name = "base-host", .value = "NAME" },
			{ .name = "base-label", .value = "KEY=VALUE" },
			{ 0 },
		},
	.run = run_flame,
};
