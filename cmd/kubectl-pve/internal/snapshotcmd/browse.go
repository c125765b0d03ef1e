package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

type browse struct {
	*target
	opts                snapshot.BrowseOptions
	detach, dryRun, yes bool
	output              *shell.Output
}

func browseCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "browse CLAIM --snapshot NAME",
		Short: "Mount a copy of a snapshot in a pod, to get files back",
		Long: `Mount a temporary copy of a snapshot read-only in a pod, and print the commands
that open a shell there and download its files. The claim's own pods keep running.

Ctrl-C removes the pod and the copy. Kubernetes does so at the deadline, also if
this command has been killed.`,
		Example: `  kubectl pve snapshot browse data-db-1 --snapshot before-upgrade
  kubectl pve snapshot browse data-db-1 --snapshot before-upgrade --for 8h --detach`,
	}
	b := &browse{target: &target{sh: sh}}
	flags := cmd.Flags()
	flags.StringVar(&b.opts.Snapshot, "snapshot", "", "the snapshot's `NAME`")
	flags.Var(duration.Flag(&b.opts.For, snapshot.DefaultBrowseTime), "for", "how long the copy stays")
	flags.BoolVar(&b.detach, "detach", false, "end once the pod runs, and leave the copy until its deadline")
	flags.StringVar(&b.opts.Image, "image", snapshot.DefaultBrowseImage, "the pod's `IMAGE`, which needs sleep, sh and tar")
	flags.BoolVar(&b.opts.AsRoot, "root", false, "run as root, so that the files keep their groups and modes; not for the restricted Pod Security level")
	flags.Var(duration.Flag(&b.opts.Timeout, snapshot.DefaultTimeout), "timeout", "how long to wait for the pod, and again for the copy to be removed")
	addPlanFlags(cmd, &b.dryRun, &b.yes)
	b.output = shell.AddOutputFlag(cmd)
	b.addConnectionFlags(cmd)
	b.completeSnapshots(cmd, "snapshot")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return b.run(cmd.Context(), args) }
	return cmd
}

func (b *browse) run(ctx context.Context, args []string) error {
	selection, err := b.selection(args)
	switch {
	case err != nil:
		return err
	case len(args) != 1 || len(selection.Claims) != 1:
		return errors.New("name one claim")
	case b.opts.Snapshot == "":
		return errors.New("say which snapshot to browse with --snapshot")
	case b.opts.For == 0:
		return errors.New("--for cannot be 0, since a copy always has a deadline")
	}
	b.opts.Namespace, b.opts.Claim = selection.Namespaces[0], selection.Claims[0]
	s, err := b.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := s.PlanBrowse(ctx, b.opts)
	if err != nil {
		return err
	}
	shown := proposal{plan: plan, warnings: plan.Warnings, print: func(w io.Writer) error { printBrowsePlan(w, plan); return nil }}
	if approved, err := s.approve(ctx, b.output, shown, b.dryRun, b.yes); !approved {
		return err
	}

	stop := s.showProgress()
	browser, err := s.Browse(ctx, plan)
	stop()
	if err != nil {
		return err
	}
	err = b.output.Print(b.sh.Out, browser, func(w io.Writer) error {
		fmt.Fprintf(w, "Pod %s has the files in %s, until %s.\n", browser.Pod, browser.Path, browser.Until.Format("2006-01-02 15:04:05 MST"))
		fmt.Fprintf(w, "To look around:     %s\nTo download them:   %s\n", browser.ShellCommand, browser.CopyCommand)
		fmt.Fprintf(w, "                    For one file, add its path after %s.\nTo remove the copy: %s\n", browser.Path, browser.RemoveCommand)
		return nil
	})
	if err == nil && b.detach {
		return nil
	} else if err == nil {
		fmt.Fprintln(b.sh.Err, "\nRun those in another terminal. Ctrl-C here removes the copy.")
		if err = browser.Wait(ctx); ctx.Err() != nil {
			err = nil // That is the usual way to end.
		}
	}
	fmt.Fprintln(b.sh.Err, "Removing the copy.")
	if err := errors.Join(err, browser.Remove(context.WithoutCancel(ctx))); err != nil {
		return err
	}
	fmt.Fprintln(b.sh.Err, "The pod and the copy are gone.")
	return nil
}

func printBrowsePlan(w io.Writer, plan *snapshot.BrowsePlan) {
	from := plan.From
	fmt.Fprintf(w, "Copy snapshot %s of %s/%s to the temporary claim %s\n  taken %s ago, %s, on %s\n",
		from.Name, from.Namespace, from.Claim, plan.Name, shell.Age(from.Created), words.Size(from.Size), where(from.Host, from.Storage))
	user := "as an unprivileged user, whose group gets the copy's files"
	if plan.AsRoot {
		user = "as root"
	}
	fmt.Fprintf(w, "Mount it read-only in a pod of %s, %s\nRemove both after %s\n", plan.Image, user, duration.Format(plan.For.Round(time.Second)))
}
