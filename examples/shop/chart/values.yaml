image: example.com/shop:stable
# Given on site, with --values or --set.
site: ""
# Change it to restart the pods.
rollout: 1
