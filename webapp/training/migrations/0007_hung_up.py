from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("training", "0006_gateway_calls")]

    operations = [migrations.AddField("liveepisode", "hung_up", models.FloatField(null=True))]
