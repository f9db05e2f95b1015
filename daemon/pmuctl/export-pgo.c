/* The formats for profile-guided optimisation, and why a profile is thin or missing. */
#include "binary/locate.h"
#include "export.h"
#include "export/pgo.h"
#include "present.h"
#include "query/sightings.h"
#include "query/site.h"

/* Below these a profile is called thin. One sample brings 16 or 32 branches. */
#define SAMPLES_MIN 1000
#define BRANCHES_MIN 16000
/* The share of records that are alone at their address estimates that of the code never seen. */
#define SINGLES_SHARE_MAX 0.1

#define BUILDS_LISTED 4
#define SHORT_ID 12

static const char *const records_names[] = {
	[PGO_BRANCHES] = "branches",
	[PGO_SAMPLES] = "samples",
	NULL,
};

static const char *records_noun(enum pgo_records records)
{
	return records == PGO_BRANCHES ? "branch records" : "samples";
}

/* ---- When there is nothing ---- */

static int compare_latest(const void *left, const void *right, UNUSED void *userdata)
{
	const struct sighting *a = left, *b = right;

	return COMPARE(b->last.end, a->last.end) ?: COMPARE(b->samples, a->samples);
}

static int tell_other_builds(struct output *out, const struct dictionary *names,
			     const struct hashmap *sightings, const struct pgo_profile *profile,
			     const char *path, struct error *err)
{
	AUTO_FREE struct sighting *sorted = must(sorted_entries(sightings, compare_latest, NULL));
	const char *list = "";
	size_t found = 0;

	for (size_t i = 0; i < sightings->count; i++) {
		const char *base = path_base(dictionary_string(names, sorted[i].key.path));

		if ((streq(base, path_base(path)) ||
		     streq(base, path_base(profile->build->file->path))) &&
		    found++ < BUILDS_LISTED)
			list = output_format(out, "%s%s%.*s (last seen %s)", list,
					     found > 1 ? ", " : "", SHORT_ID,
					     dictionary_string(names, sorted[i].key.build),
					     format_time(out, "%F %R", sorted[i].last.end).text);
	}
	if (found > BUILDS_LISTED)
		list = output_format(out, "%s and %zu more", list, found - BUILDS_LISTED);
	if (found == 0)
		return error_set(
			err, -ENODATA,
			"The store has neither build %.*s of %.300s nor another of that name; `pmuctl query --by build` lists what it has",
			SHORT_ID, profile->id.text, path);
	return error_set(
		err, -ENODATA,
		"%.300s is build %.*s, which the store does not have. It has %s; give the file that ran",
		path, SHORT_ID, profile->id.text, list);
}

/* The tools would all succeed on an empty profile, so here an empty selection is a failure. */
static int explain_nothing(struct export_job *job, const struct pgo_profile *profile,
			   const char *path, struct error *err)
{
	CLEANUP(query_freep) struct query *query = NULL;
	CLEANUP(hashmap_deinit) struct hashmap sightings = { 0 };
	struct output *out = job->call->out;
	struct interval seen = { INT64_MAX, INT64_MIN };
	struct selection all = SELECTION_ALL;

	if (profile->pruned > 0)
		return error_set(
			err, -ENODATA,
			"All %s %s of %.300s have lost their addresses to pruning; select a more recent time, or raise MaxSize=",
			format_count(profile->pruned).text, records_noun(profile->records), path);
	if (profile->records == PGO_BRANCHES && profile->annotation->samples > 0)
		return error_set(
			err, -ENODATA,
			"The selection has samples of %.300s, but no branch records; leave out --records branches",
			path);
	/* Looking for that build would fetch the stacks of every block that a fleet keeps. */
	if (option_value(job->call, "fleet"))
		return error_set(
			err, -ENODATA,
			"The selection has no %s in build %.*s of %.300s; `pmuctl query --by build --binary NAME` lists the builds that ran",
			records_noun(profile->records), SHORT_ID, profile->id.text, path);

	int r = query_new(job->source, &all, TABLE_BIT(TABLE_SAMPLES), EVENTS_SAMPLED, &query, err);

	if (r >= 0)
		r = query_sightings(query, &sightings, err);
	if (r < 0)
		return r;
	HASHMAP_FOREACH(const struct sighting, sighting, &sightings)
		if (build_id_matches(profile->id.text,
				     dictionary_string(&query->names, sighting->key.build)))
			seen = (struct interval){ MIN(seen.start, sighting->first.start),
						  MAX(seen.end, sighting->last.end) };
	if (seen.start > seen.end)
		return tell_other_builds(out, &query->names, &sightings, profile, path, err);
	return error_set(
		err, -ENODATA,
		"The selection has no %s in the code of %.300s, though that build ran within %s; select more",
		records_noun(profile->records), path, format_range(out, seen.start, seen.end));
}

/* ---- Gathering ---- */

static void tell_quality(struct output *out, const struct pgo_profile *profile)
{
	const char *noun = records_noun(profile->records);
	uint64_t least = profile->records == PGO_BRANCHES ? BRANCHES_MIN : SAMPLES_MIN;
	const char *remedy =
		profile->records == PGO_BRANCHES && profile->annotation->samples >= SAMPLES_MIN
			? "Select a longer time, or try --records samples."
			: "Select a longer time, or sample faster with `pmuctl boost`.";
	double total = (double)profile->total;

	if (profile->total < least)
		output_warn(out, "Too little data: %s of at least %s %s. %s",
			    format_count(profile->total).text, format_count(least).text, noun,
			    remedy);
	else if ((double)profile->singles > SINGLES_SHARE_MAX * total)
		output_warn(
			out,
			"Too little data: %s of the %s are alone at their address, so about as much of what ran is missing. %s",
			format_share((double)profile->singles, total).text, noun, remedy);
	if (profile->pruned > 0)
		output_warn(
			out, "%s of this build's %s are left out: their addresses were pruned.",
			format_share((double)profile->pruned, total + (double)profile->pruned).text,
			noun);
}

static void describe(struct export_job *job, const struct pgo_profile *profile)
{
	json_object *json = job->call->out->json;

	json_set_text(json, "binary", profile->build->file->path);
	json_set_text(json, "build_id", profile->id.text);
	json_set_text(json, "records", records_names[profile->records]);
	json_set_count(json, "exported", profile->total);
	json_set_count(json, "pruned", profile->pruned);
	job->samples = profile->annotation->samples;
}

/* The filter may have more: it holds a path both as given and as resolved. */
static size_t count_binaries(const struct invocation *call)
{
	size_t count = 0;

	for (size_t i = 0; i < call->n_options; i++)
		count += streq(call->options[i].name, "binary");
	return count;
}

static int gather(struct export_job *job, struct error *err)
{
	const struct selection *selection = &job->call->selection;
	struct pgo_profile *profile;
	unsigned records = PGO_BEST;
	int r = option_choice(job->call, "records", records_names, &records, err);

	if (r < 0)
		return r;
	if (count_binaries(job->call) != 1)
		return error_set(err, -EINVAL,
				 "This format is for one binary; name its file with --binary PATH");
	if (selection_has(selection, KEY_SYMBOL))
		return error_set(
			err, -EINVAL,
			"--symbol: A compiler would take all other functions for cold; leave it out");

	const char *path = option_value(job->call, "binary");

	r = pgo_new(path, &profile, err);
	if (r < 0)
		return r;
	job->state = profile;
	if (!selection_accepts_text(selection, KEY_BUILD, profile->id.text))
		return error_set(err, -EINVAL,
				 "--build: %.300s is build %s; give the file of the build you mean",
				 path, profile->id.text);
	r = pgo_gather(profile, job->source, selection, records, err);
	if (r < 0)
		return r;
	job->query = profile->annotation->query;
	if (profile->total == 0)
		return explain_nothing(job, profile, path, err);
	describe(job, profile);
	tell_quality(job->call->out, profile);
	return 0;
}

static void free_profile(void *state)
{
	struct pgo_profile *profile = state;

	/* The job has taken it over. */
	if (profile->annotation)
		profile->annotation->query = NULL;
	pgo_free(profile);
}

/* ---- Writing ---- */

/* The next command differs for samples, which whoever did not ask for them must hear of. */
static void tell_of_samples(const struct export_job *job, const char *advice)
{
	const struct pgo_profile *profile = job->state;

	if (profile->records == PGO_SAMPLES && !option_value(job->call, "records"))
		output_warn(job->call->out,
			    "There are no branch records to use, so this is made of samples. %s",
			    advice);
}

static int write_bolt(struct export_job *job, FILE *file, struct error *err)
{
	tell_of_samples(job, "Skip perf2bolt, and give it to llvm-bolt -data.");
	return pgo_write_bolt(job->state, file, err);
}

static int write_llvm(struct export_job *job, FILE *file, struct error *err)
{
	tell_of_samples(job, "It has no counts of calls.");
	return pgo_write_llvm(job->state, file, err);
}

static int write_autofdo(struct export_job *job, FILE *file, struct error *err)
{
	tell_of_samples(job, "Run create_gcov with --use_lbr=false.");
	if (!pgo_suits_any_autofdo(job->state))
		output_warn(
			job->call->out,
			"These addresses suit AutoFDO 0.19, but not releases that take file offsets. To suit both, link with -Wl,-z,separate-loadable-segments.");
	return pgo_write_autofdo(job->state, file, err);
}

const struct export_format format_bolt = {
	.name = "bolt",
	.takes_records = true,
	.gather = gather,
	.write = write_bolt,
	.free = free_profile,
};

const struct export_format format_llvm_profgen = {
	.name = "llvm-profgen",
	.takes_records = true,
	.gather = gather,
	.write = write_llvm,
	.free = free_profile,
};

const struct export_format format_autofdo = {
	.name = "autofdo",
	.takes_records = true,
	.gather = gather,
	.write = write_autofdo,
	.free = free_profile,
};
