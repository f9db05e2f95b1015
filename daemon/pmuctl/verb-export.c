/* pmuctl export: the selected samples in another tool's format. */
#include <signal.h>

#include "cursor-file.h"
#include "destination.h"
#include "export.h"
#include "present.h"
#include "progress-bar.h"
#include "store-list.h"

/* The first is the default. */
static const struct export_format *const formats[] = {
	&format_folded, &format_pprof,        &format_svg,     &format_store,
	&format_bolt,   &format_llvm_profgen, &format_autofdo,
};

struct exporter {
	struct export_job job;
	const struct export_format *format;
	const char *path; /* NULL for standard output */
	struct cursor_file cursor;
	struct progress_bar bar;
};

static void exporter_deinit(struct exporter *exporter)
{
	if (exporter->job.state)
		exporter->format->free(exporter->job.state);
	query_freep(&exporter->job.query);
	source_closep(&exporter->job.source);
	cursor_file_deinit(&exporter->cursor);
}

void export_warn_empty(const struct export_job *job)
{
	if (option_value(job->call, "cursor-file") && job->query->events.count == 0)
		output_warn(job->call->out, "Nothing in this range is new since the cursor.");
	else
		warn_empty(job->call->out, job->query, "samples");
}

static int check_options(struct exporter *exporter, struct error *err)
{
	const struct invocation *call = exporter->job.call;
	const char *names[ARRAY_SIZE(formats) + 1] = { 0 };
	const char *path = option_value(call, "output");
	unsigned index = 0;

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		names[i] = formats[i]->name;

	int r = option_choice(call, "format", names, &index, err);

	if (r < 0)
		return r;
	if (path && path[0] == '\0')
		return error_set(err, -EINVAL, "--output: The value is empty");
	exporter->format = formats[index];
	exporter->path = path && !streq(path, "-") ? path : NULL;
	if (option_value(call, "records") && !exporter->format->takes_records)
		return error_set(err, -EINVAL,
				 "--records: Only for the formats bolt, llvm-profgen and autofdo");
	if (exporter->format->binary && !exporter->path &&
	    (call->out->json_mode != JSON_OFF || isatty(STDOUT_FILENO)))
		return error_set(err, -EINVAL,
				 "The format %s is not text; name a file with -o FILE",
				 exporter->format->name);
	return 0;
}

/* In a folder of stores, an export would otherwise take the place of one. */
static int spare_stores(const struct exporter *exporter, struct error *err)
{
	const struct invocation *call = exporter->job.call;
	struct store_list list = { 0 };
	int r = option_value(call, "fleet") ? 0 : store_list_read(&list, call, "store", err);

	for (size_t i = 0; r >= 0 && i < list.count; i++)
		r = destination_spare_store(exporter->path, list.paths[i], err);
	if (r >= 0 && list.several && option_value(call, "cursor-file"))
		return error_set(err, -EINVAL,
				 "A cursor is of one store; name just its file with --store");
	return r;
}

static int open_cursor(struct exporter *exporter, struct error *err)
{
	const struct invocation *call = exporter->job.call;
	const char *path = option_value(call, "cursor-file");

	if (!path)
		return 0;
	if (path[0] == '\0')
		return error_set(err, -EINVAL, "--cursor-file: The value is empty");
	/* The answer is written after the verb has ended, when the cursor has moved. */
	if (call->out->json_mode != JSON_OFF && !exporter->path)
		return error_set(err, -EINVAL, "--cursor-file with --json needs -o FILE");

	int r = cursor_file_open(&exporter->cursor, path, call->store, err);

	if (r >= 0 && cursor_file_is(&exporter->cursor, exporter->path ?: "/dev/stdout"))
		return error_set(err, -EINVAL,
				 "%s is both the cursor and the output; name two files", path);
	return r;
}

static int gather(struct exporter *exporter, struct error *err)
{
	struct export_job *job = &exporter->job;
	const struct selection *selection = &job->call->selection;
	struct bookmark *bookmark = exporter->cursor.path ? &exporter->cursor.bookmark : NULL;
	int r = bookmark ? bookmark_apply(bookmark, job->source, err) : 0;

	source_watch(job->source, progress_bar_listener(&exporter->bar));
	if (r >= 0)
		r = exporter->format->gather(job, err);
	progress_bar_clear(&exporter->bar);
	if (r < 0 || !bookmark)
		return r;
	return bookmark_advance(bookmark, job->source,
				(struct interval){ selection->since, selection->until }, err);
}

static int write_file(struct exporter *exporter, struct error *err)
{
	CLEANUP(destination_deinit) struct destination destination = { 0 };
	int r = destination_open(&destination, exporter->path, exporter->job.call->store, err);

	if (r >= 0)
		r = exporter->format->write(&exporter->job, destination.file, err);
	return r < 0 ? r : destination_commit(&destination, err);
}

static int write_into_json(struct exporter *exporter, struct error *err)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *file = must(open_memstream(&text, &size));
	int r = exporter->format->write(&exporter->job, file, err);
	bool failed = ferror(file);

	if (fclose(file) != 0 || failed)
		return error_oom(err);
	json_set_text(exporter->job.call->out->json, "content", text);
	return r;
}

static int run_export(struct invocation *call, struct error *err)
{
	CLEANUP(exporter_deinit)
	struct exporter exporter = { .job.call = call,
				     .bar = progress_bar_make(call->out, "Exporting") };
	struct export_job *job = &exporter.job;
	struct output *out = call->out;
	int r = check_options(&exporter, err);

	/* A limit on file sizes is then an error like any other, and leaves nothing behind. */
	signal(SIGXFSZ, SIG_IGN);
	if (r >= 0)
		r = spare_stores(&exporter, err);
	if (r >= 0)
		r = open_cursor(&exporter, err);
	if (r >= 0)
		r = invocation_open_source(call, &job->source, err);
	if (r >= 0)
		r = gather(&exporter, err);
	if (r < 0)
		return r;
	/* Whoever reads a pipe may take their time. */
	source_close(TAKE_PTR(job->source));

	json_set_text(out->json, "format", exporter.format->name);
	json_set_text(out->json, "output", exporter.path);
	json_set_coverage(out, job->query);
	json_set_count(out->json, "samples", job->samples);
	if (out->json_mode != JSON_OFF && !exporter.path)
		return write_into_json(&exporter, err);
	r = write_file(&exporter, err);
	return r < 0 || !exporter.cursor.path ? r : cursor_file_save(&exporter.cursor, err);
}

const struct verb verb_export = {
	.name = "export",
	.summary = "Write the selected samples for another tool",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "format", 0, "FORMAT",
			  "folded (default), pprof, svg or store; with --binary PATH, bolt, llvm-profgen or autofdo" },
			{ "output", 'o', "FILE", "Write to this file, not to standard output" },
			{ "cursor-file", 0, "FILE",
			  "Export only what is new since the last export with this file" },
			{ "records", 0, "KIND",
			  "For a compiler or BOLT: branches (default, if there are any) or samples" },
			{ 0 },
		},
	.run = run_export,
};
