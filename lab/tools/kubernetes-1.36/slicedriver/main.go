// slicedriver stands for another vendor's DRA driver. It only publishes, through Kubernetes' own controller.
//
// Each line of its input is one pool in JSON, such as {"slices": [{"devices": [{"name": "gpu-0"}]}]}, and
// replaces the one before. It ends with its input, and leaves its slices behind.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/dynamic-resource-allocation/resourceslice"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster to publish in")
	name := flag.String("driver", "gpu.example.com", "the driver's name")
	node := flag.String("node", "", "the node, and the name of its pool")
	delay := flag.Duration("sync-delay", resourceslice.DefaultSyncDelay, "how long after a change it looks at its slices")
	flag.Parse()
	if *kubeconfig == "" || *node == "" {
		log.Fatal("give -kubeconfig and -node")
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	check(err)
	client, err := kubernetes.NewForConfig(config)
	check(err)

	// As by default. For so long after a write, the controller takes a slice that has been deleted for present.
	remembered := 2 * *delay

	var controller *resourceslice.Controller
	for input := json.NewDecoder(os.Stdin); ; {
		var pool resourceslice.Pool
		if err := input.Decode(&pool); errors.Is(err, io.EOF) {
			controller.Stop()
			return
		} else {
			check(err)
		}
		resources := &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{*node: pool}}
		if controller != nil {
			controller.Update(resources)
			continue
		}
		// Not before the first pool is known: a controller without one deletes the slices that it finds.
		controller, err = resourceslice.StartController(context.Background(), resourceslice.Options{
			DriverName:       *name,
			KubeClient:       client,
			Owner:            &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: *node},
			Resources:        resources,
			SyncDelay:        delay,
			MutationCacheTTL: &remembered,
		})
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
