#include "sides.h"

#include <math.h>

#include "base/clock.h"
#include "base/timestamp.h"
#include "present.h"
#include "query/sightings.h"
#include "store-list.h"

const char *const side_names[N_SIDES] = { "base", "new" };

static const struct {
	const char *option;
	enum key key;
} base_filters[] = {
	{ "base-build", KEY_BUILD },
	{ "base-unit", KEY_UNIT },
	{ "base-host", KEY_HOST },
	{ "base-label", KEY_LABEL },
};

void sides_deinit(struct sides *sides)
{
	if (sides->sources[SIDE_BASE] != sides->sources[SIDE_NEW])
		source_closep(&sides->sources[SIDE_BASE]);
	source_closep(&sides->sources[SIDE_NEW]);
	selection_deinit(&sides->base_filters);
}

bool sides_given(const struct invocation *call)
{
	for (size_t i = 0; i < call->n_options; i++)
		if (startswith(call->options[i].name, "base-") ||
		    streq(call->options[i].name, "split"))
			return true;
	return false;
}

static int split_range(struct sides *sides, const struct invocation *call, struct error *err)
{
	struct selection *base = &sides->selections[SIDE_BASE], *new = &sides->selections[SIDE_NEW];
	int r = option_time(call, "split", wall_usec(), &base->until, err);

	new->since = base->until;
	if (r >= 0 && (base->since >= base->until || new->since >= new->until))
		return error_set(err, -EINVAL, "--split must lie between --since and --until");
	return r;
}

static int read_ranges(struct sides *sides, const struct invocation *call, struct error *err)
{
	struct selection *base = &sides->selections[SIDE_BASE];
	bool has_range = option_value(call, "base-since") || option_value(call, "base-until");
	int64_t now = wall_usec();

	if (has_range && option_value(call, "split"))
		return error_set(
			err, -EINVAL,
			"--split sets the base's range, so it does not go with --base-since or --base-until");
	if (option_value(call, "split"))
		return split_range(sides, call, err);
	if (!sides_given(call) && base->since >= now)
		return error_set(err, -EINVAL, "--since is in the future");
	if (!sides_given(call) && base->since == INT64_MIN)
		return error_set(
			err, -EINVAL,
			"There is nothing to compare with; give --split TIME, --since TIME or one of the --base options");
	if (!sides_given(call)) {
		int64_t length = MIN(base->until, now) - base->since;

		base->until = base->since;
		base->since -= length;
	}
	if (!has_range)
		return 0;
	base->since = INT64_MIN;
	base->until = INT64_MAX;

	int r = option_time(call, "base-since", now, &base->since, err);

	if (r >= 0)
		r = option_time(call, "base-until", now, &base->until, err);
	if (r >= 0 && base->since >= base->until)
		return error_set(err, -EINVAL, "--base-since must be earlier than --base-until");
	return r;
}

static bool has_key_of(const struct filter *labels, const char *label)
{
	for (size_t i = 0; i < labels->count; i++)
		if (labels_share_key(labels->values[i], label))
			return true;
	return false;
}

/* A label of the base takes the place of those with its key, and the others hold for both sides. */
static int share_labels(struct selection *base, const struct filter *new, struct error *err)
{
	const struct filter *labels = &base->filters[KEY_LABEL];
	size_t own = labels->count;
	int r = 0;

	for (size_t i = 0; i < own; i++)
		if (!has_key_of(new, labels->values[i]))
			return error_set(
				err, -EINVAL,
				"--base-label %s needs a --label with the same key for the other side",
				format_excerpt(labels->values[i]).text);
	for (size_t i = 0; i < new->count &&r >= 0; i++)
		if (!has_key_of(&(struct filter){ .values = labels->values, .count = own },
				new->values[i]))
			r = selection_add(base, KEY_LABEL, new->values[i], err);
	return r;
}

/* "--host web-1 --base-host 'web-*'" compares one with the rest. */
static void keep_hosts_apart(struct sides *sides, const struct invocation *call)
{
	struct selection *base = &sides->selections[SIDE_BASE];

	for (size_t i = 0; i < call->n_options; i++) {
		const char *name = call->options[i].name;

		if (streq(name, "split") ||
		    (startswith(name, "base-") && !streq(name, "base-host") &&
		     !streq(name, "base-label")))
			return;
	}
	if (sides_given(call))
		base->other_side = &call->selection;
}

static int read_filter(struct sides *sides, const struct invocation *call, const char *option,
		       enum key key, struct error *err)
{
	if (!option_value(call, option))
		return 0;
	if (!selection_has(&call->selection, key) &&
	    !(key == KEY_HOST && selection_has(&call->selection, KEY_HOSTNAME)))
		return error_set(
			err, -EINVAL,
			"--%s needs --%s for the other side; 'pmuctl query --by %s' lists them",
			option, key_name(key), key_name(key));
	for (size_t i = 0; i < call->n_options; i++)
		if (streq(call->options[i].name, option) &&
		    selection_add(&sides->base_filters, key, call->options[i].value, err) < 0)
			return error_set(err, -EINVAL, "--%s: %s", option, err->message);

	int r = key == KEY_LABEL
			? share_labels(&sides->base_filters, &call->selection.filters[key], err)
			: 0;

	if (key == KEY_HOST)
		sides->selections[SIDE_BASE].filters[KEY_HOSTNAME] = (struct filter){ 0 };
	sides->selections[SIDE_BASE].filters[key] = sides->base_filters.filters[key];
	return r;
}

/* ---- Builds ---- */

/* A build's cores are those of the time in which it ran. */
static int narrow_to_build(struct sides *sides, enum side side, struct lifetime *ret,
			   struct error *err)
{
	struct selection *selection = &sides->selections[side];
	int r = sightings_lifetime(sides->sources[side], selection, ret, err);

	if (r < 0)
		return r;
	selection->since = MAX(selection->since, ret->first.start);
	selection->until = MIN(selection->until, ret->last.end);
	return 0;
}

static bool spans_blocks(const struct lifetime *life)
{
	return life->first.end <= life->last.start;
}

/* A build that a rollback brought back did not run meanwhile, so only its first run counts. */
static int leave_out_return(struct sides *sides, struct lifetime lives[N_SIDES], enum side side,
			    struct error *err)
{
	const struct lifetime *own = &lives[side], *other = &lives[!side];
	struct selection between = sides->selections[side];
	struct lifetime meanwhile;

	between.since = other->first.end;
	between.until = other->last.start;
	if (between.since >= between.until || own->first.start >= between.since ||
	    own->last.end <= between.until)
		return 0;

	int r = sightings_lifetime(sides->sources[side], &between, &meanwhile, err);

	if (r < 0 || meanwhile.seen)
		return r;
	sides->selections[side].until = between.since;
	sides->selections[!side].until = MIN(sides->selections[!side].until, between.until);
	return narrow_to_build(sides, side, &lives[side], err);
}

/* Each build had only a part of the block in which one took over from the other. */
static void leave_out_handover(struct sides *sides, const struct lifetime lives[N_SIDES],
			       enum side earlier)
{
	const struct lifetime *old = &lives[earlier], *new = &lives[!earlier];

	if (old->last.start != new->first.start || !spans_blocks(old) || !spans_blocks(new))
		return;
	sides->selections[earlier].until = old->last.start;
	sides->selections[!earlier].since = new->first.end;
}

static int narrow_to_builds(struct sides *sides, struct error *err)
{
	struct lifetime lives[N_SIDES];
	int r = 0;

	for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
		r = narrow_to_build(sides, side, &lives[side], err);
	if (r < 0 || sides->sources[SIDE_BASE] != sides->sources[SIDE_NEW] ||
	    !lives[SIDE_BASE].seen || !lives[SIDE_NEW].seen)
		return r;
	for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
		r = leave_out_return(sides, lives, side, err);
	for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
		leave_out_handover(sides, lives, side);
	return r;
}

/* ---- Both sides ---- */

int sides_open(struct sides *sides, const struct invocation *call, struct error *err)
{
	const char *base_store = option_value(call, "base-store");

	sides->selections[SIDE_BASE] = sides->selections[SIDE_NEW] = call->selection;

	int r = read_ranges(sides, call, err);

	for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(base_filters); i++)
		r = read_filter(sides, call, base_filters[i].option, base_filters[i].key, err);
	keep_hosts_apart(sides, call);
	if (r >= 0)
		r = invocation_open_source(call, &sides->sources[SIDE_NEW], err);
	if (r >= 0 && base_store)
		r = store_list_open(call, "base-store", &sides->sources[SIDE_BASE], err);
	if (!base_store)
		sides->sources[SIDE_BASE] = sides->sources[SIDE_NEW];
	if (r < 0 || !option_value(call, "base-build"))
		return r;
	sides->kinship = KIN_ANY_BINARY;
	return narrow_to_builds(sides, err);
}

bool sides_have_samples(const struct comparison *comparison, const struct output *out,
			struct error *why)
{
	for (enum side side = 0; side < N_SIDES; side++) {
		const struct compared_side *own = &comparison->sides[side];

		if (own->sums.scope.samples > 0)
			continue;
		query_explain_empty(own->query, "samples", out->utc, why);
		error_format(why, "The %s side is empty: %s", side_names[side], why->message);
		return false;
	}
	/* A function may be new, or gone, but one that neither side has is a mistake. */
	if (comparison->sides[SIDE_BASE].sums.selected.samples > 0 ||
	    comparison->sides[SIDE_NEW].sums.selected.samples > 0)
		return true;
	query_explain_empty(comparison->sides[SIDE_NEW].query, "samples", out->utc, why);
	return false;
}

void sides_warn(const struct sides *sides, const struct comparison *comparison, struct output *out)
{
	const struct compared_side *base = &comparison->sides[SIDE_BASE],
				   *new = &comparison->sides[SIDE_NEW];
	const struct coverage *a = &base->query->coverage, *b = &new->query->coverage;
	const struct selection *asked = sides->selections;
	double hosts[N_SIDES] = { comparison_hosts(comparison, SIDE_BASE),
				  comparison_hosts(comparison, SIDE_NEW) };
	int64_t overlap = MIN(a->until, b->until) - MAX(a->since, b->since);

	for (enum side side = 0; side < N_SIDES; side++) {
		double lost = losses_share(query_losses(comparison->sides[side].query));

		if (lost >= NOTICEABLE_SHARE)
			output_warn(
				out,
				"The %s side lost %s of its samples; its cores assume that they were like the rest.",
				side_names[side], format_share(lost, 1).text);
	}
	if (comparison->timed && !comparison->per_host &&
	    fabs(log(hosts[SIDE_NEW] / hosts[SIDE_BASE])) > SMALLEST_CHANGE)
		output_warn(
			out,
			"On average %.1f hosts recorded the base side and %.1f the new one. Cores are their sum, so go by the shares.",
			hosts[SIDE_BASE], hosts[SIDE_NEW]);
	if (!comparison->timed)
		output_warn(
			out,
			"CPU time is unknown, so only shares are compared: when one rises, the others fall.");
	if (!comparison->timed &&
	    !streq(chosen_events(out, base->query), chosen_events(out, new->query)))
		output_warn(out, "The sides are of different events; --event chooses one.");
	if (base->query->source != new->query->source ||
	    (!sides->kinship && (selection_has(&sides->base_filters, KEY_HOST) ||
				 selection_has(&sides->base_filters, KEY_LABEL))) ||
	    overlap <= MIN(a->covered, b->covered) / 10)
		return;
	if (sides->kinship)
		output_warn(
			out,
			"The builds ran side by side, or in turns, for %s. Their cores depend on how the work was divided, so go by the shares.",
			format_span(overlap).text);
	else if (asked[SIDE_BASE].since != asked[SIDE_NEW].since ||
		 asked[SIDE_BASE].until != asked[SIDE_NEW].until)
		output_warn(out, "Both sides count the same %s, which makes changes look smaller.",
			    format_span(overlap).text);
}
